//! Reads and writes fields of a packet, whatever its length.

/// The `N` bytes at `offset`, if the packet is that long.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Writes as much of `value` at `offset` as the packet has room for.
pub fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes.iter_mut().skip(offset).zip(value).for_each(|(place, byte)| *place = *byte);
}
