//! Who manages a field that davit borrows. Server-side apply refuses to change a field that has another manager.

use crate::kernel::Name;

/// On an object whose field davit has taken: the managers that it had, as JSON, until they have it back.
pub const OWNERS_ANNOTATION: &str = "davit.dev/field-owners";

/// Who manages one field, as `metadata.managedFields` says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ownership {
    /// davit is among the managers.
    pub is_davits: bool,
    /// The other managers, in the annotation's form.
    pub others: Option<Name>,
    /// The object has the annotation, which goes when the field is given back.
    pub is_marked: bool,
}

impl Ownership {
    /// The annotation for a write that takes the field. An earlier one stands, as it names who had it before davit.
    pub(crate) fn to_note(&self) -> Option<Name> {
        if self.is_marked { None } else { self.others.clone() }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.is_davits || self.is_marked
    }
}
