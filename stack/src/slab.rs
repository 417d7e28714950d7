//! Sockets by index, with generations so that a stale [`SocketId`] finds nothing.

use fastsock_session::Protocol;

use crate::seam::SocketId;

const UDP_BIT: u64 = 1 << 63;

pub fn protocol_of(id: SocketId) -> Protocol {
    if id.0 & UDP_BIT == 0 { Protocol::Tcp } else { Protocol::Udp }
}

pub struct Slab<T> {
    slots: Vec<(u32, Option<T>)>,
    /// The last freed is the first reused, while it is still in the cache.
    free: Vec<u32>,
    protocol_bit: u64,
}

impl<T> Slab<T> {
    pub fn new(protocol: Protocol) -> Self {
        let protocol_bit = if protocol == Protocol::Udp { UDP_BIT } else { 0 };
        Self { slots: Vec::new(), free: Vec::new(), protocol_bit }
    }

    #[inline]
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        self.slots[index as usize].1 = Some(make(index));
        index
    }

    pub fn remove(&mut self, index: u32) {
        self.slots[index as usize].1 = None;
        self.revoke_id(index);
        self.free.push(index);
    }

    pub fn id(&self, index: u32) -> SocketId {
        let generation = u64::from(self.slots[index as usize].0);
        SocketId(self.protocol_bit | generation << 32 | u64::from(index))
    }

    /// The socket lives on, but its id no longer finds it.
    pub fn revoke_id(&mut self, index: u32) {
        let generation = &mut self.slots[index as usize].0;
        *generation = (*generation + 1) & (u32::MAX >> 1);
    }

    pub fn find(&self, id: SocketId) -> Option<&T> {
        self.get(id.0 as u32).filter(|_| self.id(id.0 as u32) == id)
    }

    pub fn find_mut(&mut self, id: SocketId) -> Option<&mut T> {
        self.find(id)?;
        self.get_mut(id.0 as u32)
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        self.slots.get(index as usize)?.1.as_ref()
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.slots.get_mut(index as usize)?.1.as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|slot| slot.1.as_ref())
    }
}
