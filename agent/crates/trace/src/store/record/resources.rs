//! The encoding of a resource. A column spells each one out once, and refers to it from then on.
//!
//! Each column has a table of its own, so a reader that skips a column stays in step in the others.

use std::sync::Arc;

use foldhash::HashMap;

use super::{BodyReader, BodyWriter, Field, Input, Output};
use crate::{Resource, Time, store::Malformed};

/// Only this many of a column's definitions get a number.
const MAX_NUMBERED: usize = 1 << 14;
/// The most bytes in a definition. It bounds what one byte of reference can stand for.
const MAX_DEFINITION: usize = 8 << 10;
/// In place of a number: a definition follows.
const DEFINITION: usize = 0;

/// The resources that a writer has defined in one column, with their numbers from 1.
pub(crate) type Numbers = HashMap<Arc<Resource>, usize>;
/// The same for a reader, in order.
pub(crate) type Numbered = Vec<Arc<Resource>>;

/// Appends a resource to a column. Returns the number by which the column can refer to it later.
pub(crate) fn write_resource(
    resource: &Arc<Resource>,
    column: &mut Vec<u8>,
    numbers: &mut Numbers,
) -> Option<usize> {
    let mut body = BodyWriter::alone(column, Time(0));
    body.resources = std::slice::from_mut(numbers);
    body.field(resource);
    numbers.get(resource).copied()
}

impl Field for Arc<Resource> {
    #[inline(never)]
    fn write(&self, body: &mut BodyWriter) {
        if let Some(numbers) = body.resources.first_mut() {
            if let Some(&number) = numbers.get(self) {
                body.output.uint(number as u64);
                return;
            }
            if numbers.len() < MAX_NUMBERED {
                numbers.insert(self.clone(), numbers.len() + 1);
            }
        }
        let Resource { kind, device, inode, name, remote, role, peer } = &**self;
        let mut definition = Vec::with_capacity(64 + name.bytes().len());
        let fields = &mut BodyWriter::alone(&mut definition, body.ts);
        fields
            .field(kind)
            .field(device)
            .field(inode)
            .field(name)
            .field(remote)
            .field(role)
            .field(peer);
        Output(body.output.0).uint(DEFINITION as u64).bytes(&definition);
    }

    #[inline]
    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        match body.input.uint()? {
            DEFINITION => read_definition(body),
            number => {
                body.resources.first().and_then(|all| all.get(number - 1)).cloned().ok_or(Malformed)
            }
        }
    }
}

/// What follows the known fields in a definition is from a later release, and is ignored.
#[inline(never)]
fn read_definition(body: &mut BodyReader) -> Result<Arc<Resource>, Malformed> {
    let mut definition = Input(body.input.bytes()?);
    if definition.0.len() > MAX_DEFINITION {
        return Err(Malformed);
    }
    let fields = &mut BodyReader::alone(&mut definition, body.ts);
    let resource = Arc::new(Resource {
        kind: fields.field()?,
        device: fields.field()?,
        inode: fields.field()?,
        name: fields.field()?,
        remote: fields.field()?,
        role: fields.field()?,
        peer: fields.field()?,
    });
    if let Some(all) = body.resources.first_mut().filter(|all| all.len() < MAX_NUMBERED) {
        all.push(resource.clone());
    }
    Ok(resource)
}
