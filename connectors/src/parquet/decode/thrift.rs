//! A glance at Thrift's compact encoding, for the sizes that the decoder would take on trust.

/// Parquet's own structures are far less deep.
const MAX_DEPTH: usize = 32;

/// Takes an unsigned varint off the front of `bytes`.
pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..70).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 127) << shift;
        if byte < 128 {
            return Some(number);
        }
    }
    None
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

/// Passes over the struct that `bytes` begin with, and gives its length unless it is malformed.
///
/// `see` gets the ids of the fields that lead to each integer, with its value, and those that lead to
/// each struct, with none, once that has ended.
pub(super) fn walk(bytes: &[u8], see: impl FnMut(&[i16], Option<i64>)) -> Option<usize> {
    let mut walk = Walk {
        rest: bytes,
        path: Vec::new(),
        see,
    };
    walk.value(12, 0)?;
    Some(bytes.len() - walk.rest.len())
}

struct Walk<'a, F> {
    rest: &'a [u8],
    path: Vec<i16>,
    see: F,
}

impl<F: FnMut(&[i16], Option<i64>)> Walk<'_, F> {
    fn skip(&mut self, length: u64) -> Option<()> {
        self.rest.split_off(..length.try_into().ok()?).map(drop)
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        match kind {
            1..=3 => self.skip(1)?,
            4..=6 => (self.see)(&self.path, Some(signed(&mut self.rest)?)),
            7 => self.skip(8)?,
            8 => varint(&mut self.rest).and_then(|length| self.skip(length))?,
            9 | 10 => {
                let head = *self.rest.split_off_first()?;
                let count = match head >> 4 {
                    15 => varint(&mut self.rest)?,
                    short => short.into(),
                };
                (0..count).try_for_each(|_| self.value(head & 15, depth))?;
            }
            12 => self.fields(depth)?,
            _ => return None,
        }
        Some(())
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id = 0_i16;
        loop {
            let head = *self.rest.split_off_first()?;
            if head & 15 == 0 {
                (self.see)(&self.path, None);
                return Some(());
            }
            id = match head >> 4 {
                0 => signed(&mut self.rest)?.try_into().ok()?,
                step => id.checked_add(step.into())?,
            };
            // A boolean field has its value in its head.
            if head & 15 > 2 {
                self.path.push(id);
                self.value(head & 15, depth)?;
                self.path.pop();
            }
        }
    }
}
