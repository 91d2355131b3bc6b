//! Something that is wrong for as long as its cause lasts.

/// It is looked at every second, and logged only when it begins or changes.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Trouble {
    pub fn set(&mut self, trouble: Option<String>) {
        if let Some(text) = trouble.as_ref().filter(|_| trouble != self.0) {
            tracing::warn!("{text}");
        }
        self.0 = trouble;
    }

    pub fn get(&self) -> Option<&str> {
        self.0.as_deref()
    }
}
