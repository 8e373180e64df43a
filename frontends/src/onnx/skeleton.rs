//! Decodes an ONNX file without its weights, which are nearly all of it.
//!
//! The messages are copied field by field. A tensor's bytes are left where they are, and the copy says that they are
//! external data with no location: in this same file. prost then decodes the copy.

use prost::Message as _;
use prost::encoding::{WireType, encode_key, encode_varint, message};
use wgc_codecs::onnx::{Entry, ModelProto};

use crate::error::{Error, Result};
use crate::file::{HeaderReader, InputFile};
use crate::limits;

/// A list of integers that is longer than this is no shape or attribute, and is not decoded.
const MAX_LIST_BYTES: u64 = 1 << 12;
const EXTERNAL_DATA: u32 = 13;

#[derive(Clone, Copy)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    /// A graph's input or output, or some part of its type, so many levels down.
    Port(u8),
    Entry,
}

/// What becomes of a field that has a length.
enum FieldAction {
    Enter(Message),
    Copy,
    Leave,
    Drop,
}

impl Message {
    /// By the field numbers of `onnx.proto`.
    fn action(self, field: u32, len: u64) -> FieldAction {
        match (self, field) {
            (Self::Model, 7) | (Self::Attribute, 6) => FieldAction::Enter(Self::Graph),
            (Self::Graph, 1) => FieldAction::Enter(Self::Node),
            (Self::Graph, 5) | (Self::Attribute, 5) => FieldAction::Enter(Self::Tensor),
            (Self::Graph, 11 | 12) => FieldAction::Enter(Self::Port(0)),
            (Self::Node, 5) => FieldAction::Enter(Self::Attribute),
            (Self::Model, 14) | (Self::Tensor, EXTERNAL_DATA) => FieldAction::Enter(Self::Entry),
            (Self::Port(level @ (0 | 2)), 2) | (Self::Port(level @ (1 | 3)), 1) => {
                FieldAction::Enter(Self::Port(level + 1))
            }
            // `float_data` is packed, which makes it the same bytes as `raw_data`.
            (Self::Tensor, 4 | 9) => FieldAction::Leave,
            (Self::Tensor, 5 | 7) | (Self::Entry, 2) if len > MAX_LIST_BYTES => FieldAction::Drop,
            (Self::Node, 1..=4 | 7) | (Self::Attribute, 1 | 4 | 8) | (Self::Tensor, 1 | 5 | 7 | 8) => FieldAction::Copy,
            (Self::Port(0), 1) | (Self::Entry, _) => FieldAction::Copy,
            _ => FieldAction::Drop,
        }
    }

    fn is_list(self, field: u32) -> bool {
        matches!((self, field), (Self::Attribute, 8) | (Self::Tensor, 1 | 5 | 7))
    }
}

pub(super) fn read(file: &InputFile) -> Result<ModelProto> {
    let bytes = Copier { reader: file.header_at(0), items: 0 }.message(Message::Model, file.len, 0)?;
    ModelProto::decode(&bytes[..]).map_err(|error| file.damaged(format!("its ONNX graph is malformed: {error}")))
}

struct Copier<'a> {
    reader: HeaderReader<'a>,
    items: u64,
}

impl Copier<'_> {
    fn message(&mut self, kind: Message, end: u64, depth: u64) -> Result<Vec<u8>> {
        limits::NESTING.check(&self.reader.file.path, depth)?;
        let mut out = Vec::new();
        while self.reader.position() < end {
            self.count(1)?;
            let (field, wire_type) = self.key()?;
            if wire_type != WireType::LengthDelimited {
                encode_key(field, wire_type, &mut out);
            }
            match wire_type {
                WireType::Varint => encode_varint(self.varint()?, &mut out),
                WireType::ThirtyTwoBit => out.extend(self.reader.array::<4>()?),
                WireType::SixtyFourBit => out.extend(self.reader.array::<8>()?),
                WireType::LengthDelimited => self.delimited(kind, field, depth, &mut out)?,
                WireType::StartGroup | WireType::EndGroup => return Err(self.malformed()),
            }
        }
        if self.reader.position() == end { Ok(out) } else { Err(self.malformed()) }
    }

    fn delimited(&mut self, kind: Message, field: u32, depth: u64, out: &mut Vec<u8>) -> Result<()> {
        let (len, start) = (self.varint()?, self.reader.position());
        self.reader.file.require(start, len, "its graph")?;
        let bytes = match kind.action(field, len) {
            FieldAction::Enter(inner) => self.message(inner, start + len, depth + 1)?,
            FieldAction::Copy => {
                self.count(if kind.is_list(field) { len } else { 0 })?;
                self.reader.bytes(len)?
            }
            FieldAction::Leave => {
                self.count(4)?;
                for (key, value) in [("offset", start), ("length", len)] {
                    message::encode(EXTERNAL_DATA, &Entry { key: key.into(), value: value.to_string() }, out);
                }
                return self.reader.skip(len);
            }
            FieldAction::Drop => return self.reader.skip(len),
        };
        encode_key(field, WireType::LengthDelimited, out);
        encode_varint(bytes.len() as u64, out);
        out.extend(bytes);
        Ok(())
    }

    fn key(&mut self) -> Result<(u32, WireType)> {
        let key = u32::try_from(self.varint()?).ok().filter(|key| key >> 3 != 0).ok_or_else(|| self.malformed())?;
        Ok((key >> 3, u64::from(key & 7).try_into().map_err(|_| self.malformed())?))
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.reader.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(self.malformed())
    }

    fn count(&mut self, items: u64) -> Result<()> {
        self.items += items;
        limits::HEADER_ITEMS.check(&self.reader.file.path, self.items).map(drop)
    }

    fn malformed(&self) -> Error {
        self.reader.file.damaged(format!("its ONNX graph is malformed just before byte {}", self.reader.position()))
    }
}
