//! Seeded mutation of bytes and of JSON, for the tests that feed parsers damaged input.

#![allow(dead_code, reason = "each test binary uses a part")]

use fastrand::Rng;
use serde_json::{Value, json};

const EDGES: [&[u8]; 28] = [
    b"\0",
    b"\xff",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x80\0\0\0\0\0\0\0",
    b"\xc3",
    b"\xf0\x9f\x98\x80",
    b"\xc2\xa0",
    b"\"",
    b"\\",
    b"\\u0000",
    b"\\ud800",
    b",",
    b":",
    b" ",
    b"\n",
    b"\r",
    b"\t",
    b"-",
    b"+",
    b".",
    b"0",
    b"e9",
    b"[",
    b"}",
    b"18446744073709551616",
    b"9223372036854775807",
    b"null",
];

pub struct Mutator {
    pub random: Rng,
}

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed) }
    }

    pub fn pick<'a, T>(&mut self, among: &'a [T]) -> &'a T {
        &among[self.random.usize(..among.len())]
    }

    /// One of `samples` after one to four edits, which may borrow from the others.
    pub fn bytes(&mut self, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = self.pick(samples).as_ref().to_vec();
        for _ in 0..*self.pick(&[1, 1, 1, 2, 2, 4]) {
            let at = self.random.usize(..=bytes.len());
            let end = bytes.len().min(at + *self.pick(&[0, 1, 1, 2, 4, 16, 200]));
            let put = match self.random.u8(..16) {
                0..=2 => Vec::from_iter(bytes[at..end].iter().map(|byte| byte ^ 1 << self.random.u8(..8))),
                3..=4 => Vec::from_iter((at..end).map(|_| self.random.u8(b'0'..=b'9'))),
                5 => Vec::from_iter((at..end).map(|_| self.random.u8(..))),
                6 => vec![0; end - at],
                7..=8 => Vec::new(),
                9 => bytes[at..end].repeat(*self.pick(&[2, 3, 70])),
                10..=12 => self.pick(&EDGES).to_vec(),
                13..=14 => {
                    let other = self.pick(samples).as_ref();
                    let start = self.random.usize(..=other.len());
                    other[start..other.len().min(start + *self.pick(&[1, 3, 8, 200]))].to_vec()
                }
                _ => {
                    bytes.truncate(at);
                    continue;
                }
            };
            bytes.splice(at..end, put);
        }
        bytes
    }

    pub fn text(&mut self, samples: &[impl AsRef<[u8]>]) -> String {
        String::from_utf8_lossy(&self.bytes(samples)).into_owned()
    }

    /// One of `samples` with some values or keys changed. It is still JSON, and so gets further than [`bytes`](Self::bytes).
    pub fn json(&mut self, samples: &[Value]) -> Value {
        let mut value = self.pick(samples).clone();
        for _ in 0..*self.pick(&[1, 1, 1, 2, 3]) {
            let mut donor = self.pick(samples).clone();
            let donor = if self.random.u8(..4) == 0 { donor } else { self.part(&mut donor).take() };
            let part = if self.random.u8(..8) == 0 { &mut value } else { self.part(&mut value) };
            match (part, donor, self.random.u8(..3)) {
                (Value::Object(members), Value::Object(more), 0 | 1) => {
                    members.extend(more.into_iter().filter(|_| self.random.bool()))
                }
                (Value::Object(members), _, 0) => members.retain(|_, _| self.random.u8(..3) > 0),
                (Value::Array(items), _, 0) => items.extend(items.clone()),
                (Value::String(text), _, 0) => *text = self.text(&[&*text]),
                (Value::Number(number), _, 0) => *number = self.random.i8(-1..12).into(),
                (part, donor, 1) => *part = donor,
                (part, ..) => *part = self.edge(),
            }
        }
        value
    }

    fn part<'a>(&mut self, value: &'a mut Value) -> &'a mut Value {
        let count =
            value.as_array().map(Vec::len).or(value.as_object().map(|members| members.len())).unwrap_or(0);
        if count == 0 {
            return value;
        }
        let inner = match value {
            Value::Array(items) => &mut items[self.random.usize(..count)],
            other => other.as_object_mut().unwrap().values_mut().nth(self.random.usize(..count)).unwrap(),
        };
        if self.random.u8(..4) == 0 { inner } else { self.part(inner) }
    }

    fn edge(&mut self) -> Value {
        let edges = json!([
            null, true, 0, -1, 1.5, -0.0, 1e308, u32::MAX, 4_294_967_296_u64, u64::MAX, i64::MIN, 253_402_300_799_999_999_u64,
            "", ".", "0", "$", "a.0.b", "é\u{0}\"", "0001-01-01", "9999-12-31T23:59:59.999999Z", [], [[]], [null], {}, {"": {}}
        ]);
        self.pick(edges.as_array().unwrap()).clone()
    }
}
