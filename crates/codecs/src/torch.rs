//! The start of a PyTorch checkpoint as OpenAI lays it out: the model's sizes under `dims`, and its `model_state_dict`.
//!
//! It is in `torch.save`'s sequential format. The zip format has a checksum before each tensor, so it cannot be streamed.

/// The number that the first pickle holds.
pub const MAGIC: &[u8] = 0x1950_a86a_20f9_469c_fc6c_u128.to_le_bytes().split_at(10).0;
const FORMAT_VERSION: usize = 1001;

/// A tensor in row-major order, with a storage of its own.
#[allow(missing_docs)]
pub struct TensorInfo {
    pub name: String,
    pub shape: Vec<usize>,
    /// Otherwise it is f32.
    pub is_f16: bool,
}

/// Only what `torch.load` takes with `weights_only=True`.
enum Object {
    None,
    Bool(bool),
    Int(usize),
    Long(&'static [u8]),
    Text(String),
    Tuple(Vec<Object>),
    List(Vec<Object>),
    Dict(Vec<(String, Object)>),
    /// A module and a name in it.
    Global(&'static str, &'static str),
    /// A function, and the tuple of its arguments.
    Call(Box<[Object; 2]>),
    PersistentId(Box<Object>),
}

/// What comes before the first tensor. Each then follows as its number of elements, in a `u64`, and its data.
pub fn header(dims: impl IntoIterator<Item = (String, usize)>, tensors: &[TensorInfo]) -> Vec<u8> {
    let sizes = [("short", 2), ("int", 4), ("long", 4)].map(|(name, size)| (name, Object::Int(size)));
    let system = dict([
        ("protocol_version", Object::Int(FORMAT_VERSION)),
        ("little_endian", Object::Bool(true)),
        ("type_sizes", dict(sizes)),
    ]);
    let checkpoint = dict([
        ("dims", dict(dims.into_iter().map(|(name, size)| (name, Object::Int(size))))),
        ("model_state_dict", dict(tensors.iter().enumerate().map(|(key, info)| (&info.name, tensor(key, info))))),
    ]);
    let keys = Object::List((0..tensors.len()).map(|key| Object::Text(key.to_string())).collect());
    let mut out = Vec::new();
    for object in [Object::Long(MAGIC), Object::Int(FORMAT_VERSION), system, checkpoint, keys] {
        out.extend(b"\x80\x02");
        object.pickle(&mut out);
        out.push(b'.');
    }
    out
}

fn dict(entries: impl IntoIterator<Item = (impl ToString, Object)>) -> Object {
    Object::Dict(entries.into_iter().map(|(key, value)| (key.to_string(), value)).collect())
}

fn call(module: &'static str, name: &'static str, arguments: Vec<Object>) -> Object {
    Object::Call([Object::Global(module, name), Object::Tuple(arguments)].into())
}

fn tensor(key: usize, TensorInfo { shape, is_f16, .. }: &TensorInfo) -> Object {
    let elements_from = |axis: usize| Object::Int(shape[axis..].iter().product());
    let storage = Object::Tuple(vec![
        Object::Text("storage".into()),
        Object::Global("torch", if *is_f16 { "HalfStorage" } else { "FloatStorage" }),
        Object::Text(key.to_string()),
        Object::Text("cpu".into()),
        elements_from(0),
        Object::None,
    ]);
    let (offset, requires_grad, hooks) =
        (Object::Int(0), Object::Bool(false), call("collections", "OrderedDict", vec![]));
    let sizes = Object::Tuple(shape.iter().copied().map(Object::Int).collect());
    let strides = Object::Tuple((1..=shape.len()).map(elements_from).collect());
    let arguments = vec![Object::PersistentId(storage.into()), offset, sizes, strides, requires_grad, hooks];
    call("torch._utils", "_rebuild_tensor_v2", arguments)
}

impl Object {
    fn pickle(&self, out: &mut Vec<u8>) {
        let mut enclose = |start: &[u8], items: &[Self], end: u8| {
            out.extend(start);
            items.iter().for_each(|item| item.pickle(out));
            out.push(end);
        };
        match self {
            Self::Tuple(items) => enclose(b"(", items, b't'),
            Self::List(items) => enclose(b"](", items, b'e'),
            Self::Call(parts) => enclose(b"", &**parts, b'R'),
            Self::PersistentId(id) => enclose(b"", std::slice::from_ref(id), b'Q'),
            Self::Dict(entries) => {
                out.extend(b"}(");
                for (key, value) in entries {
                    Self::Text(key.clone()).pickle(out);
                    value.pickle(out);
                }
                out.push(b'u');
            }
            Self::None => out.push(b'N'),
            Self::Bool(flag) => out.push(if *flag { 0x88 } else { 0x89 }),
            Self::Int(number) => out.extend([&b"J"[..], &(*number as u32).to_le_bytes()].concat()),
            Self::Long(bytes) => out.extend([&[0x8a, bytes.len() as u8], *bytes].concat()),
            Self::Text(text) => out.extend([b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()),
            Self::Global(module, name) => out.extend(format!("c{module}\n{name}\n").bytes()),
        }
    }
}
