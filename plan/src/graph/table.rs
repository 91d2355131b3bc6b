//! A two-dimensional array, indexed as `table[row][column]`.

use std::ops::{Index, IndexMut};

#[derive(Clone, Default)]
pub struct Table<T> {
    columns: usize,
    cells: Vec<T>,
}

impl<T: Clone> Table<T> {
    pub fn new(rows: usize, columns: usize, value: T) -> Self {
        let cells = vec![value; rows * columns];
        Self { columns, cells }
    }

    pub fn from_rows(rows: impl Iterator<Item = Vec<T>>) -> Self {
        let (mut columns, mut cells) = (0, Vec::new());
        for row in rows {
            columns = row.len();
            cells.extend(row);
        }
        Self { columns, cells }
    }

    pub fn cells(&self) -> &[T] {
        &self.cells
    }
}

impl<T> Index<usize> for Table<T> {
    type Output = [T];

    fn index(&self, row: usize) -> &[T] {
        &self.cells[row * self.columns..][..self.columns]
    }
}

impl<T> IndexMut<usize> for Table<T> {
    fn index_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.cells[row * self.columns..][..self.columns]
    }
}
