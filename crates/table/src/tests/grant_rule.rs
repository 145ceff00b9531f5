use std::collections::HashMap;

use contract::backend::Ticket as _;
use model::{Subject, drive};

use super::*;

struct Members {
    settings: Settings,
    fair: bool,
    members: HashMap<usize, Rc<Table>>,
    tickets: HashMap<usize, Ticket>,
}

impl Subject for Members {
    fn enter(&mut self, id: usize, thread: usize, request: &Request) -> Entry<()> {
        let table =
            self.members.entry(thread).or_insert_with(|| Table::attach(&self.settings).unwrap());
        table
            .enter(request, self.fair, 0)
            .unwrap()
            .map(|ticket| drop(self.tickets.insert(id, ticket)))
    }

    fn poll(&mut self, id: usize, ask: bool) -> Result<bool> {
        let ticket = self.tickets.get_mut(&id).unwrap();
        if ask { ticket.last_look() } else { ticket.wait(Duration::ZERO) }
    }

    fn leave(&mut self, id: usize) {
        self.tickets.remove(&id).unwrap().leave().unwrap();
    }

    /// The model forgets the dead at once. The table does when they are in the way, and until
    /// then a chain of blockers may lead through them; so the test has them swept.
    fn kill(&mut self, thread: usize, requests: &[usize]) {
        self.tickets.retain(|id, _| !requests.contains(id));
        let dying = self.members.remove(&thread).map(|table| table.me);
        let sweeper = Table::attach(&self.settings).unwrap();
        // Another test's child process has this one's descriptors for a moment.
        while dying.is_some_and(|member| sweeper.is_alive(member)) {
            std::thread::yield_now();
        }
        sweeper.latch(LATCH_TIMEOUT).unwrap().sweep();
    }

    fn assert_empty(&mut self) {
        assert_empty(&Table::attach(&self.settings).unwrap());
    }
}

#[test]
fn the_table_grants_as_the_model_does() {
    let (_directory, settings) = settings();
    let mut fair = false;
    drive(2000, || {
        fair = !fair;
        Members {
            settings: settings.clone(),
            fair,
            members: HashMap::new(),
            tickets: HashMap::new(),
        }
    });
}
