//! Writes files as `torch.save` does.

use std::io::Write;

use rawzip::ZipArchiveWriter;

use crate::{Tensor, Weights};

/// The instructions that leave one object on the stack.
pub type Pickled = Vec<u8>;

pub fn text(text: &str) -> Pickled {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

pub fn integer(number: usize) -> Pickled {
    [b"\x8a\x08", &(number as u64).to_le_bytes()[..]].concat()
}

pub fn tuple(items: impl IntoIterator<Item = Pickled>) -> Pickled {
    [b"(".to_vec(), items.into_iter().flatten().collect(), b"t".to_vec()].concat()
}

pub fn global(name: &str) -> Pickled {
    let (module, name) = name.rsplit_once('.').unwrap();
    format!("c{module}\n{name}\n").into()
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Pickled>) -> Pickled {
    [global(name), tuple(arguments), b"R".to_vec()].concat()
}

pub fn dict<K: AsRef<str>>(items: impl IntoIterator<Item = (K, Pickled)>) -> Pickled {
    let items = items.into_iter().flat_map(|(key, value)| [text(key.as_ref()), value].concat()).collect();
    [call("collections.OrderedDict", []), b"(".to_vec(), items, b"u".to_vec()].concat()
}

pub fn instance(class: &str, attributes: Pickled) -> Pickled {
    [global(class), b")\x81".to_vec(), attributes, b"b".to_vec()].concat()
}

#[derive(Default)]
pub struct Saver {
    pub storages: Vec<Vec<f32>>,
}

impl Saver {
    /// A view of the latest storage.
    pub fn view(&self, offset: usize, shape: &[usize], strides: &[usize]) -> Pickled {
        let (key, len) = (self.storages.len() - 1, self.storages.last().unwrap().len());
        let id = tuple([
            text("storage"),
            global("torch.FloatStorage"),
            text(&key.to_string()),
            text("cuda:0"),
            integer(len),
        ]);
        let [shape, strides] = [shape, strides].map(|numbers| tuple(numbers.iter().copied().map(integer)));
        call(
            "torch._utils._rebuild_tensor_v2",
            [[id, b"Q".to_vec()].concat(), integer(offset), shape, strides, vec![0x89]],
        )
    }

    /// Stores a tensor with its axes in `order`, outermost first, `gap` unused elements after each run along an axis.
    pub fn scattered(&mut self, Tensor { shape, values }: &Tensor, order: &[usize], gap: usize) -> Pickled {
        let (mut strides, mut len) = (vec![0; shape.len()], 1 + gap % 2);
        for &axis in order.iter().rev() {
            strides[axis] = len;
            len = len * shape[axis] + gap;
        }
        let storage = self.storages.push_mut(vec![f32::NAN; gap + len]);
        for (index, &value) in values.iter().enumerate() {
            let step = |(rest, at), (len, stride): (&usize, &usize)| (rest / len, at + rest % len * stride);
            storage[shape.iter().zip(&strides).rev().fold((index, gap), step).1] = value;
        }
        self.view(gap, shape, &strides)
    }

    pub fn tensor(&mut self, tensor: &Tensor) -> Pickled {
        self.scattered(tensor, &Vec::from_iter(0..tensor.shape.len()), 0)
    }

    pub fn items(&mut self, weights: &Weights) -> Vec<(String, Pickled)> {
        weights.iter().map(|(name, tensor)| (name.clone(), self.tensor(tensor))).collect()
    }

    pub fn zip(&self, object: &Pickled) -> Vec<u8> {
        let storages = self.storages.iter().enumerate();
        let storages = storages.map(|(key, values)| (format!("any/data/{key}"), bytemuck::cast_slice(values).into()));
        zip([("any/data.pkl".into(), pickle(object))].into_iter().chain(storages))
    }

    pub fn legacy(&self, object: &Pickled) -> Vec<u8> {
        let keys = tuple((0..self.storages.len()).rev().map(|key| text(&key.to_string())));
        let magic = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19".to_vec();
        let mut file = [&magic, &integer(1001), &b"}".to_vec(), object, &keys].map(pickle).concat();
        for values in self.storages.iter().rev() {
            file.extend([&(values.len() as u64).to_le_bytes(), bytemuck::cast_slice::<_, u8>(values)].concat());
        }
        file
    }
}

fn pickle(object: &Pickled) -> Vec<u8> {
    [b"\x80\x02", &object[..], b"."].concat()
}

pub fn zip(members: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members {
        let (mut member, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut member);
        writer.write_all(&bytes).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        member.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}
