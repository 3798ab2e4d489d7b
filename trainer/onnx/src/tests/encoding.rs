//! Decoding a model and encoding it again, on which exports and the digests of stored runs rest.

use prost::Message;

use crate::file;

/// A field of bytes, text or a message.
fn field(tag: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &parts.concat(), &mut bytes);
    bytes
}

/// A model with one node and one initializer, in each of which `extra` follows.
fn model(extra: &[u8]) -> Vec<u8> {
    let (unknown, latin_1) = (field(999, &[b"of a later version"]), b"caf\xe9");
    // Zero is a value of an attribute, and its list of numbers is not packed.
    let attribute = field(5, &[&field(1, &[b"axis"]), &[3 << 3, 0, 8 << 3, 1, 8 << 3, 2]]);
    let node = field(1, &[&attribute, &field(6, &[latin_1]), &field(10, &[&unknown]), extra]);
    let initializer = field(5, &[&[1 << 3, 2, 1 << 3, 3], &field(7, &[&[4, 5]]), extra]);
    let output = field(12, &[&field(1, &[b"y"]), &field(2, &[&field(4, &[&unknown])])]);
    let graph = field(7, &[&node, &initializer, &output, &field(14, &[&unknown])]);
    [graph, field(8, &[&[2 << 3, 13]]), field(20, &[&unknown]), field(25, &[&unknown])].concat()
}

#[test]
fn parts_that_are_not_looked_into_come_back_as_they_were() {
    assert_eq!(file::decode(model(&[]).into()).unwrap().encode_to_vec(), model(&[]));
}

#[test]
fn an_empty_field_is_the_same_as_an_absent_one() {
    // Tag 8 is a node's overload, and a tensor's name.
    assert_eq!(file::decode(model(&field(8, &[])).into()).unwrap().encode_to_vec(), model(&[]));
}
