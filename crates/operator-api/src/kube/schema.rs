//! The shape of a ClusterOperator. Pruning, validation, field ownership and the OpenAPI document all read this table.

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Text,
    Time,
    Integer,
    Boolean,
    /// An object with these fields and no others.
    Record(&'static [Field]),
    /// A record that is owned and replaced as a whole.
    Atom(&'static [Field]),
    /// An object whose values are text.
    TextMap,
    /// Any object, or null.
    Free,
    /// A list that is owned and replaced as a whole.
    List(&'static Shape),
    /// A list whose items are told apart, and merged, by one field.
    Keyed(&'static str, &'static Shape),
    /// A list of distinct texts.
    TextSet,
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub about: &'static str,
}

impl Shape {
    /// The declared fields of an object.
    pub fn fields(self) -> &'static [Field] {
        match self {
            Self::Record(fields) | Self::Atom(fields) => fields,
            _ => &[],
        }
    }

    /// The shape of an object's member, if it may have one of this name.
    pub fn member(self, name: &str) -> Option<Shape> {
        match self {
            Self::TextMap => Some(Self::Text),
            Self::Free => Some(Self::Free),
            _ => self.fields().iter().find(|field| field.name == name).map(|field| field.shape),
        }
    }

    /// The shape of a list's items.
    pub fn item(self) -> Option<Shape> {
        match self {
            Self::List(item) | Self::Keyed(_, item) => Some(*item),
            Self::TextSet => Some(Self::Text),
            _ => None,
        }
    }
}

const fn may(name: &'static str, shape: Shape, about: &'static str) -> Field {
    Field { name, shape, required: false, about }
}

const fn must(name: &'static str, shape: Shape, about: &'static str) -> Field {
    Field { name, shape, required: true, about }
}

use Shape::{Atom, Boolean, Free, Integer, Keyed, List, Record, Text, TextMap, TextSet, Time};

pub const OPERATOR: Shape = Record(&[
    may("apiVersion", Text, "Always config.openshift.io/v1."),
    may("kind", Text, "Always ClusterOperator."),
    may("metadata", METADATA, "The operator's name, labels and bookkeeping."),
    must("spec", Record(&[]), "Has no fields, but must be present."),
    may("status", STATUS, "How the operator is doing. It is written through the status subresource."),
]);

pub const STATUS: Shape = Record(&[
    may("conditions", Keyed("type", &CONDITION), "One entry for each aspect of the operator's health."),
    may("extension", Free, "Anything else that the operator has to say, in a form of its own."),
    may("relatedObjects", List(&RELATED), "The objects to look at when investigating this operator."),
    may("versions", List(&VERSION), "What is running. The entry named \"operator\" is the operator's own version."),
]);

const CONDITION: Shape = Record(&[
    must("lastTransitionTime", Time, "When the status last changed."),
    may("message", Text, "The details, for people. It may have several lines."),
    may("reason", Text, "The cause in one CamelCase word, for programs."),
    must("status", Text, "True, False or Unknown."),
    must("type", Text, "The aspect, such as Available, Progressing, Degraded or Upgradeable."),
]);

const RELATED: Shape = Record(&[
    must("group", Text, "The object's API group, which is empty for the core group."),
    must("name", Text, "The object's name."),
    may("namespace", Text, "The object's namespace, if it has one."),
    must("resource", Text, "The object's resource, such as deployments."),
]);

const VERSION: Shape = Record(&[
    must("name", Text, "The component."),
    must("version", Text, "The version that is serving, even while a newer one rolls out."),
]);

pub const METADATA: Shape = Record(&[
    may("annotations", TextMap, "Free text under keys. Selectors do not see it."),
    may("creationTimestamp", Time, "When the object was created. The server sets it."),
    may("deletionGracePeriodSeconds", Integer, "0 once deletion has begun. The server sets it."),
    may("deletionTimestamp", Time, "When deletion was asked for, while finalizers hold it up. The server sets it."),
    may("finalizers", TextSet, "A deleted object stays until this list is empty."),
    may("generateName", Text, "Without a name, the server makes one by adding five characters to this."),
    may("generation", Integer, "Rises when deletion begins. The server sets it."),
    may("labels", TextMap, "Short values under keys, for selectors."),
    may("managedFields", List(&MANAGER), "Who owns which fields, for server-side apply."),
    may("name", Text, "Unique in the cluster, and fixed."),
    may("namespace", Text, "Dropped: operators belong to no namespace."),
    may("ownerReferences", Keyed("uid", &OWNER), "The objects that this one belongs to."),
    may("resourceVersion", Text, "Changes with every write. Send it back to have a concurrent change refused."),
    may("selfLink", Text, "Dropped."),
    may("uid", Text, "Tells this object from an earlier one of the same name. The server sets it."),
]);

const OWNER: Shape = Atom(&[
    must("apiVersion", Text, "The owner's group and version."),
    may("blockOwnerDeletion", Boolean, "Whether a foreground deletion of the owner waits for this object."),
    may("controller", Boolean, "Whether the owner manages this object. At most one does."),
    must("kind", Text, "The owner's kind."),
    must("name", Text, "The owner's name."),
    must("uid", Text, "The owner's uid."),
]);

const MANAGER: Shape = Record(&[
    may("apiVersion", Text, "The version that the fields are named in."),
    may("fieldsType", Text, "Always FieldsV1."),
    may("fieldsV1", Free, "The owned fields, as a tree."),
    may("manager", Text, "The writer's name."),
    may("operation", Text, "Apply or Update."),
    may("subresource", Text, "The subresource that was written to, if any."),
    may("time", Time, "When this writer last changed the object."),
]);
