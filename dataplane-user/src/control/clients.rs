//! The clients of one socket. Their number and their memory are bounded, and yet none can keep
//! another waiting: a newcomer always gets in, and whoever holds the most makes room.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::task::AbortHandle;

pub const MOST: usize = 64;
/// Of answers that wait for their readers. A large cluster's snapshot is megabytes long.
const MOST_BYTES: usize = 16 << 20;
/// This many answers may wait whatever their size.
const FEW: usize = 2;

/// Dropping it hangs up on all. `Owner` tells whose a client is: a user's, or an address's.
pub struct Clients<Owner>(Arc<Mutex<Table<Owner>>>);

/// A client's hold on its place.
pub struct Seat<Owner> {
    table: Weak<Mutex<Table<Owner>>>,
    number: u64,
}

struct Table<Owner> {
    /// Oldest first.
    clients: Vec<Client<Owner>>,
    admitted: u64,
}

struct Client<Owner> {
    number: u64,
    owner: Owner,
    bytes: usize,
    task: AbortHandle,
}

impl<Owner> Drop for Client<Owner> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<Owner> Default for Clients<Owner> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Table {
            clients: Vec::new(),
            admitted: 0,
        })))
    }
}

impl<Owner: Copy + Ord> Clients<Owner> {
    /// Serves a client on the current runtime. How that ends is not logged, or anybody could fill
    /// the log.
    pub fn admit<Serving>(&self, owner: Owner, serve: impl FnOnce(Seat<Owner>) -> Serving)
    where
        Serving: Future<Output: Send> + Send + 'static,
    {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        table.clients.retain(|client| !client.task.is_finished());
        if table.clients.len() == MOST {
            table.evict(|_| 1);
        }
        table.admitted += 1;
        let number = table.admitted;
        let seat = Seat {
            table: Arc::downgrade(&self.0),
            number,
        };
        table.clients.push(Client {
            number,
            owner,
            bytes: 0,
            task: tokio::spawn(serve(seat)).abort_handle(),
        });
    }
}

impl<Owner: Copy + Ord> Seat<Owner> {
    /// Notes the size of the answer that now waits for this client.
    pub fn hold(&self, bytes: usize) {
        let Some(table) = self.table.upgrade() else {
            return;
        };
        let mut table = table.lock().unwrap_or_else(PoisonError::into_inner);
        table.clients.retain(|client| !client.task.is_finished());
        let is_own = |client: &Client<Owner>| client.number == self.number;
        if let Some(own) = table.clients.iter_mut().find(|client| is_own(client)) {
            own.bytes = bytes;
        }
        while table.holds_too_much() {
            table.evict(|client| if is_own(client) { 0 } else { client.bytes });
        }
    }
}

impl<Owner: Copy + Ord> Table<Owner> {
    fn holds_too_much(&self) -> bool {
        let held = self.clients.iter().map(|client| client.bytes);
        held.clone().filter(|&bytes| bytes > 0).count() > FEW && held.sum::<usize>() > MOST_BYTES
    }

    /// Hangs up on the oldest client of the owner whose clients weigh the most.
    fn evict(&mut self, weight: impl Fn(&Client<Owner>) -> usize) {
        let mut totals = BTreeMap::<Owner, usize>::new();
        for client in &self.clients {
            *totals.entry(client.owner).or_default() += weight(client);
        }
        let most = totals.values().max();
        let is_it =
            |client: &Client<Owner>| weight(client) > 0 && totals.get(&client.owner) == most;
        if let Some(place) = self.clients.iter().position(is_it) {
            self.clients.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Admits clients that hold these bytes for ever, and returns the places of those that stay.
    fn survivors(arrivals: impl IntoIterator<Item = (char, usize)>) -> Vec<u64> {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(async {
            let clients = Clients::default();
            for (owner, bytes) in arrivals {
                clients.admit(owner, |seat| async move {
                    seat.hold(bytes);
                    std::future::pending::<()>().await;
                });
                tokio::task::yield_now().await;
            }
            let table = clients.0.lock().unwrap();
            table.clients.iter().map(|it| it.number - 1).collect()
        })
    }

    #[test]
    fn a_crowd_displaces_only_its_own() {
        let crowd = std::iter::repeat_n(('b', 0), 200);
        let left = survivors([('a', 0)].into_iter().chain(crowd));
        assert_eq!((left.len(), left[0], left[MOST - 1]), (MOST, 0, 200));
    }

    #[test]
    fn unread_answers_make_way_for_a_new_one() {
        let large = MOST_BYTES / 3;
        let arrivals = [
            ('a', large),
            ('b', 0),
            ('b', large),
            ('b', large),
            ('c', large),
        ];
        assert_eq!(survivors(arrivals), [0, 1, 3, 4]);
        assert_eq!(survivors([('a', 2 * MOST_BYTES); 3]), [1, 2]);
    }
}
