//! A FlatBuffers reader that finds fields by index and checks every offset.

use super::damaged;
use crate::Result;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a [u8],
    start: usize,
}

impl<'a> Table<'a> {
    /// The root table of the size-prefixed buffer at the start of `rest`, which moves past it.
    pub fn size_prefixed(rest: &mut &'a [u8]) -> Result<Self> {
        let length = u32::from_le_bytes(Self { buffer: rest, start: 0 }.bytes(0)?) as usize;
        let buffer =
            &rest.split_off(..4 + length).ok_or_else(|| damaged("it ends too early"))?[4..];
        let start = Self { buffer, start: 0 }.follow(0)?;
        Ok(Self { buffer, start })
    }

    /// The bytes of a scalar field, unless it has its default.
    pub fn scalar<const N: usize>(self, field: usize) -> Result<Option<[u8; N]>> {
        self.field_position(field)?.map(|position| self.bytes(position)).transpose()
    }

    pub fn table(self, field: usize) -> Result<Self> {
        let position = self.field_position(field)?.ok_or_else(|| damaged("a part is missing"))?;
        Ok(Self { start: self.follow(position)?, ..self })
    }

    /// The elements of a vector of scalars, each made from its bytes; none if it is absent.
    pub fn vector<const N: usize, T>(
        self,
        field: usize,
        element: impl Fn([u8; N]) -> T,
    ) -> Result<Vec<T>> {
        Ok(self.elements(field, N)?.1.as_chunks().0.iter().copied().map(element).collect())
    }

    pub fn tables(self, field: usize) -> Result<Vec<Self>> {
        let (first, elements) = self.elements(field, 4)?;
        let positions = (first..first + elements.len()).step_by(4);
        positions.map(|position| Ok(Self { start: self.follow(position)?, ..self })).collect()
    }

    /// A field that is a vector of bytes; empty if it is absent.
    pub fn bytes_of(self, field: usize) -> Result<&'a [u8]> {
        Ok(self.elements(field, 1)?.1)
    }

    /// A field that is text; empty if it is absent.
    pub fn text(self, field: usize) -> Result<&'a str> {
        str::from_utf8(self.bytes_of(field)?).map_err(damaged)
    }

    /// Where a vector's elements start, and their bytes.
    fn elements(self, field: usize, width: usize) -> Result<(usize, &'a [u8])> {
        let Some(position) = self.field_position(field)? else { return Ok((0, &[])) };
        let start = self.follow(position)?;
        let length = u32::from_le_bytes(self.bytes(start)?) as usize * width;
        let elements = self.buffer.get(start + 4..start + 4 + length);
        Ok((start + 4, elements.ok_or_else(|| damaged("it ends too early"))?))
    }

    fn field_position(self, field: usize) -> Result<Option<usize>> {
        let back = i32::from_le_bytes(self.bytes(self.start)?) as isize;
        let vtable = self.start.wrapping_add_signed(-back);
        let entry = 4 + 2 * field;
        if entry >= u16::from_le_bytes(self.bytes(vtable)?).into() {
            return Ok(None);
        }
        let offset = usize::from(u16::from_le_bytes(self.bytes(vtable + entry)?));
        Ok((offset != 0).then_some(self.start + offset))
    }

    fn follow(self, position: usize) -> Result<usize> {
        Ok(position + u32::from_le_bytes(self.bytes(position)?) as usize)
    }

    fn bytes<const N: usize>(self, position: usize) -> Result<[u8; N]> {
        let bytes = self.buffer.get(position..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or_else(|| damaged("it points outside itself"))
    }
}
