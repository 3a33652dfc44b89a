//! The kernel's `struct eventpoll`.

use ktrail_common::{config::Field, record::polled};

use super::{LONG_LIST, Outcome, emit_file};
use crate::{kernel::Address, settings::offset};

#[derive(Clone, Copy)]
pub struct Epoll(Address);

/// The file of the `struct epitem` that has `member` at this address.
#[inline(always)]
fn item_file(address: u64, member: Field) -> Address {
    Address(address.wrapping_sub(offset(member).into())).get(Field::EpollItemFile)
}

impl Epoll {
    /// None if `file` is no epoll instance. One that is points back to its file.
    #[inline(always)]
    pub fn of(file: Address) -> Option<Self> {
        let epoll: Address = file.get(Field::FilePrivate);
        (epoll.0 != 0 && epoll.get::<Address>(Field::EpollFile) == file).then_some(Self(epoll))
    }

    /// `ep_poll_callback` puts an item at the end of the ready list, and then wakes a waiter. While
    /// another thread collects events, it puts the item at the start of the overflow list instead.
    #[inline(always)]
    pub fn outcome(self) -> Outcome {
        const NOT_COLLECTING: u64 = u64::MAX;
        let head = self.0.0 + u64::from(offset(Field::EpollReady));
        let [_, last]: [u64; 2] = self.0.get(Field::EpollReady);
        match self.0.get::<u64>(Field::EpollOverflow) {
            NOT_COLLECTING if last == head => Outcome::NothingReady,
            NOT_COLLECTING => Outcome::Ready(item_file(last, Field::EpollItemLink)),
            0 => Outcome::Unknown,
            item => Outcome::Ready(Address(item).get(Field::EpollItemFile)),
        }
    }

    /// Records up to `limit` files for thread `tid`. Returns how many, or more if some are left.
    #[inline(always)]
    pub fn list(self, tid: u32, limit: u32) -> u32 {
        list_items(tid, self.0.get(Field::EpollFirstNode), limit)
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn list_items(tid: u32, mut node: u64, limit: u32) -> u32 {
    for index in 0..=LONG_LIST {
        if node == 0 {
            return index;
        }
        // Hiding `limit` keeps both bounds. Merged, they would be one that old verifiers lose.
        if index >= core::hint::black_box(limit) {
            break;
        }
        emit_file(tid, polled::WATCHED, index, item_file(node, Field::EpollItemNode).0);
        node = next_node(node);
    }
    limit + 1
}

/// The `struct rb_node` after this one in its tree, or 0.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn next_node(mut node: u64) -> u64 {
    /// The walk starts at the first node and takes few steps, so it stays in the lowest levels.
    const LEVELS: usize = 16;
    const PARENT: u64 = 0;
    const RIGHT: u64 = 8;
    const LEFT: u64 = 16;
    const COLOUR_BITS: u64 = 3;
    let link = |node: u64, which: u64| Address(node).at::<u64>(which) & !COLOUR_BITS;
    let mut below = link(node, RIGHT);
    if below != 0 {
        for _ in 0..LEVELS {
            (node, below) = (below, link(below, LEFT));
            if below == 0 {
                break;
            }
        }
        return node;
    }
    for _ in 0..LEVELS {
        let parent = link(node, PARENT);
        if parent == 0 || link(parent, LEFT) == node {
            return parent;
        }
        node = parent;
    }
    0
}
