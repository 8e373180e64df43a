//! Unpacks a Snappy block as it is read. The `snap` crate unpacks one only whole, and a page of audio is one block.

use std::io::{self, Read};

use super::stream::{bytes, damage, little_endian, varint};

/// Snappy's compressors work on this much at a time, so no copy reaches further back.
const HISTORY: usize = 64 << 10;

pub(super) struct Snappy<R> {
    packed: R,
    /// What has been given lately, and then from `given` on what has not.
    unpacked: Vec<u8>,
    given: usize,
    /// How much of the block is still packed.
    remaining: u64,
    /// How much of the current literal is.
    literal: u64,
}

impl<R: Read> Snappy<R> {
    pub fn new(mut packed: R) -> io::Result<Self> {
        Ok(Self { remaining: varint(&mut packed)?, packed, unpacked: Vec::new(), given: 0, literal: 0 })
    }

    /// Unpacks a copy, or a part of a literal, or reads a literal's length.
    fn step(&mut self) -> io::Result<()> {
        let end = self.unpacked.len();
        if self.literal > 0 {
            let count = self.literal.min(HISTORY as u64);
            self.literal -= count;
            self.unpacked.resize(end + count as usize, 0);
            return self.packed.read_exact(&mut self.unpacked[end..]);
        }
        let [tag] = bytes(&mut self.packed)?;
        let high = u64::from(tag >> 2);
        let (length, distance) = match tag & 3 {
            0 if high < 60 => (high + 1, None),
            0 => (little_endian(&mut self.packed, high as usize - 59)? + 1, None),
            1 => ((high & 7) + 4, Some(high >> 3 << 8 | little_endian(&mut self.packed, 1)?)),
            2 => (high + 1, Some(little_endian(&mut self.packed, 2)?)),
            _ => (high + 1, Some(little_endian(&mut self.packed, 4)?)),
        };
        self.remaining = self.remaining.checked_sub(length).ok_or_else(|| damage("a Snappy block is too long"))?;
        match distance.map(|distance| distance as usize) {
            None => self.literal = length,
            Some(distance) if distance == 0 || distance > end => return Err(damage("a Snappy copy has no source")),
            Some(distance) if distance >= length as usize => {
                self.unpacked.extend_from_within(end - distance..end - distance + length as usize);
            }
            // A copy may repeat what it has just written.
            Some(distance) => {
                (end - distance..).take(length as usize).for_each(|at| self.unpacked.push(self.unpacked[at]))
            }
        }
        Ok(())
    }
}

impl<R: Read> Read for Snappy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.unpacked.len() {
            self.unpacked.drain(..self.given.saturating_sub(HISTORY));
            self.given = self.unpacked.len();
            while self.unpacked.len() < 4 * HISTORY && self.remaining + self.literal > 0 {
                self.step()?;
            }
        }
        (&self.unpacked[self.given..]).read(buffer).inspect(|count| self.given += count)
    }
}
