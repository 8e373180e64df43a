//! Reads a pickle as data. A call is recorded, with its callee's name and its arguments, and never made.

use std::collections::HashMap;
use std::io::BufRead;

use crate::error::{Error, Result};
use crate::file::HeaderReader;
use crate::limits;

/// An object's place in its [`Pickle`]. Objects refer to each other by it, so sharing and cycles cost nothing.
pub(super) type Id = usize;

pub(super) enum Object {
    Integer(i64),
    Text(Box<str>),
    /// A class or a function, as `module.name`.
    Global(Box<str>),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// What a call would return, with the state and the keys and values that it would then be given.
    Call {
        callee: Id,
        arguments: Id,
        state: Option<Id>,
        items: Vec<Id>,
    },
    /// A reference to something outside the pickle.
    Persistent(Id),
    /// Something that no weight depends on: `None`, a float, bytes.
    Other,
}

pub(super) struct Pickle {
    pub(super) objects: Vec<Object>,
    pub(super) root: Id,
}

impl Pickle {
    /// Reads up to the first `STOP`.
    pub(super) fn read(reader: &mut HeaderReader) -> Result<Self> {
        let mut unpickler =
            Unpickler { reader, objects: Vec::new(), stack: Vec::new(), marks: Vec::new(), memo: HashMap::new() };
        for _ in 0..limits::HEADER_ITEMS.most {
            match unpickler.reader.array()? {
                [op::STOP] => return Ok(Self { root: unpickler.pop()?, objects: unpickler.objects }),
                [opcode] => unpickler.step(opcode)?,
            }
        }
        Err(limits::HEADER_ITEMS.exceeded(&reader.file.path))
    }

    pub(super) fn size(&self, id: Id) -> Option<usize> {
        if let Object::Integer(number) = self.objects[id] { number.try_into().ok() } else { None }
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self.objects[id] { Some(text) } else { None }
    }

    pub(super) fn global(&self, id: Id) -> Option<&str> {
        if let Object::Global(name) = &self.objects[id] { Some(name) } else { None }
    }

    pub(super) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }

    /// The keys and values of a dictionary of any class.
    pub(super) fn pairs(&self, id: Id) -> &[[Id; 2]] {
        match &self.objects[id] {
            Object::Dict(items) | Object::Call { items, .. } => items.as_chunks().0,
            _ => &[],
        }
    }
}

/// The opcodes that protocols 2 to 5 write.
mod op {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const POP: u8 = b'0';
    pub const POP_MARK: u8 = b'1';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINPERSID: u8 = b'Q';
    pub const REDUCE: u8 = b'R';
    pub const BINSTRING: u8 = b'T';
    pub const SHORT_BINSTRING: u8 = b'U';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const BUILD: u8 = b'b';
    pub const GLOBAL: u8 = b'c';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const NEWOBJ: u8 = 0x81;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const NEWOBJ_EX: u8 = 0x92;
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    pub const BYTEARRAY8: u8 = 0x96;
}

/// No class has a longer name, and each use of one is a copy.
const MAX_GLOBAL_CHARS: usize = 100;

struct Unpickler<'a, 'file> {
    reader: &'a mut HeaderReader<'file>,
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Unpickler<'_, '_> {
    /// Carries out an instruction that moves or changes objects, or else makes one.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            op::PROTO => drop(self.number::<1>()?),
            op::FRAME => drop(self.number::<8>()?),
            op::MARK => self.marks.push(self.stack.len()),
            op::POP => drop(self.pop()?),
            op::POP_MARK => drop(self.pop_marked()?),
            op::BINPUT | op::LONG_BINPUT | op::MEMOIZE => {
                let slot = match opcode {
                    op::BINPUT => self.number::<1>()?,
                    op::LONG_BINPUT => self.number::<4>()?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(slot, self.top()?);
            }
            op::BINGET | op::LONG_BINGET => {
                let slot = if opcode == op::BINGET { self.number::<1>()? } else { self.number::<4>()? };
                self.stack.push(*self.memo.get(&slot).ok_or_else(|| self.malformed())?);
            }
            op::APPEND | op::APPENDS | op::ADDITEMS | op::SETITEM | op::SETITEMS => {
                let added = match opcode {
                    op::APPEND => self.pop_many(1)?,
                    op::SETITEM => self.pop_many(2)?,
                    _ => self.pop_marked()?,
                };
                let (target, are_pairs) = (self.top()?, matches!(opcode, op::SETITEM | op::SETITEMS));
                match (&mut self.objects[target], are_pairs) {
                    (Object::Dict(items) | Object::Call { items, .. }, true) if added.len() % 2 == 0 => {
                        items.extend(added)
                    }
                    (Object::Sequence(items), false) => items.extend(added),
                    (Object::Call { .. }, false) => {}
                    _ => return Err(self.malformed()),
                }
            }
            op::BUILD => {
                let (given, target) = (self.pop()?, self.top()?);
                let Object::Call { state, .. } = &mut self.objects[target] else { return Err(self.malformed()) };
                *state = Some(given);
            }
            _ => {
                let object = self.make(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    fn make(&mut self, opcode: u8) -> Result<Object> {
        let text = |bytes: Vec<u8>| Object::Text(String::from_utf8_lossy(&bytes).into());
        let global = |module: &str, name: &str| {
            Object::Global(module.chars().chain(['.']).chain(name.chars()).take(MAX_GLOBAL_CHARS).collect())
        };
        Ok(match opcode {
            op::NONE | op::NEWTRUE | op::NEWFALSE => Object::Other,
            op::BINFLOAT => self.number::<8>().map(|_| Object::Other)?,
            op::SHORT_BINBYTES => self.counted::<1>().map(|_| Object::Other)?,
            op::BINBYTES | op::LONG4 => self.counted::<4>().map(|_| Object::Other)?,
            op::BYTEARRAY8 => self.counted::<8>().map(|_| Object::Other)?,
            op::BININT1 => Object::Integer(self.number::<1>()?.cast_signed()),
            op::BININT2 => Object::Integer(self.number::<2>()?.cast_signed()),
            op::BININT => Object::Integer(i32::from_le_bytes(self.reader.array()?).into()),
            op::LONG1 => match &self.counted::<1>()?[..] {
                bytes if bytes.len() <= 8 => {
                    let sign = bytes.last().map_or(0, |top| i64::from(top.cast_signed() >> 7));
                    Object::Integer(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte)))
                }
                _ => Object::Other,
            },
            op::SHORT_BINUNICODE | op::SHORT_BINSTRING => text(self.counted::<1>()?),
            op::BINUNICODE | op::BINSTRING => text(self.counted::<4>()?),
            op::EMPTY_DICT => Object::Dict(Vec::new()),
            op::EMPTY_TUPLE | op::EMPTY_LIST | op::EMPTY_SET => Object::Sequence(Vec::new()),
            op::TUPLE | op::FROZENSET => Object::Sequence(self.pop_marked()?),
            op::TUPLE1..=op::TUPLE3 => Object::Sequence(self.pop_many(usize::from(opcode - op::TUPLE1) + 1)?),
            op::GLOBAL => global(&self.line()?, &self.line()?),
            op::STACK_GLOBAL => match [self.pop()?, self.pop()?].map(|id| &self.objects[id]) {
                [Object::Text(name), Object::Text(module)] => global(module, name),
                _ => return Err(self.malformed()),
            },
            op::REDUCE | op::NEWOBJ | op::NEWOBJ_EX => {
                let operands = self.pop_many(if opcode == op::NEWOBJ_EX { 3 } else { 2 })?;
                Object::Call { callee: operands[0], arguments: operands[1], state: None, items: Vec::new() }
            }
            op::BINPERSID => Object::Persistent(self.pop()?),
            _ => return Err(self.malformed()),
        })
    }

    fn number<const BYTES: usize>(&mut self) -> Result<u64> {
        Ok(self.reader.array::<BYTES>()?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Bytes that follow their own count.
    fn counted<const BYTES: usize>(&mut self) -> Result<Vec<u8>> {
        let count = self.number::<BYTES>()?;
        self.reader.bytes(count)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.reader.input.read_until(b'\n', &mut line).map_err(|error| self.reader.explain(error))?;
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).into())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| self.malformed())
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(|| self.malformed())
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let height = self.stack.len().checked_sub(count).ok_or_else(|| self.malformed())?;
        Ok(self.stack.split_off(height))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let height = self.marks.pop().filter(|&height| height <= self.stack.len()).ok_or_else(|| self.malformed())?;
        Ok(self.stack.split_off(height))
    }

    fn malformed(&self) -> Error {
        self.reader.file.damaged(format!("its pickle is malformed just before byte {}", self.reader.position()))
    }
}
