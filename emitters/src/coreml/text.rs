//! A MIL program as the text of `model.mil`, in the dialect of specification versions 6 to 8.

use std::fmt::{Display, Formatter, Result};

use half::f16;

use super::mil::{Argument, DataType, Elements, Function, NamedType, Operation, Value, ValueType};

const STRING: &str = "tensor<string, []>";

/// The compiler release whose output this notation follows, as its readers expect it to be recorded.
const BUILD_INFO: &str = r#"{"coremlc-component-MIL", "3520.4.1"}, {"coremlc-version", "3520.5.1"}"#;

/// The program whose `main` is this function, for the system named second.
pub(super) struct ProgramText<'a>(pub &'a Function, pub &'a str);

impl Display for ProgramText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(function, system) = self;
        let block = &function.blocks[&function.opset];
        let mut inputs: Vec<_> = function.inputs.iter().collect();
        inputs.sort_by_key(|input| &input.name);
        write!(
            f,
            "program(1.0)\n[buildInfo = dict<{STRING}, {STRING}>({{{BUILD_INFO}}})]\n{{\n    func main<{system}>("
        )?;
        list(f, inputs, |f, input| input.fmt(f))?;
        f.write_str(") {\n")?;
        block.operations.iter().try_for_each(|operation| writeln!(f, "            {operation};"))?;
        write!(f, "        }} -> ({});\n}}", block.outputs.join(", "))
    }
}

fn list<T>(
    f: &mut Formatter,
    items: impl IntoIterator<Item = T>,
    mut each: impl FnMut(&mut Formatter, T) -> Result,
) -> Result {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            f.write_str(", ")?;
        }
        each(f, item)?;
    }
    Ok(())
}

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        list(f, &self.outputs, |f, output| output.fmt(f))?;
        write!(f, " = {}(", self.kind)?;
        list(f, &self.inputs, |f, input| write!(f, "{} = {}", input.key, input.argument))?;
        f.write_str(")[")?;
        list(f, &self.attributes, |f, attribute| write!(f, "{} = {}", attribute.key, attribute.value))?;
        f.write_str("]")
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let [only] = &self.bindings[..] {
            return f.write_str(&only.name);
        }
        f.write_str("(")?;
        list(f, &self.bindings, |f, binding| f.write_str(&binding.name))?;
        f.write_str(")")
    }
}

impl Display for NamedType {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Display for ValueType {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "tensor<{}, [", self.tensor.data_type().name())?;
        list(f, &self.tensor.dimensions, |f, dimension| dimension.constant.size.fmt(f))?;
        f.write_str("]>")
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}(", self.kind)?;
        if let Some(blob) = &self.blob {
            write!(
                f,
                "BLOBFILE(path = {STRING}(\"{}\"), offset = tensor<uint64, []>({}))",
                blob.file_name, blob.offset
            )?;
        }
        if let Some(elements) = self.immediate.as_ref().and_then(|immediate| immediate.tensor.elements.as_ref()) {
            let shape: Vec<_> =
                self.kind.tensor.dimensions.iter().map(|dimension| dimension.constant.size as usize).collect();
            nested(f, &spell(elements, self.kind.tensor.data_type()), &shape)?;
        }
        f.write_str(")")
    }
}

/// Strings need no escapes: each is an identifier or a word of the emitter's own.
fn spell(elements: &Elements, data_type: DataType) -> Vec<String> {
    match (elements, data_type) {
        (Elements::Floats(floats), _) => floats.0.iter().map(|&float| hexadecimal(float)).collect(),
        (Elements::Ints(ints), _) => ints.0.iter().map(i32::to_string).collect(),
        (Elements::Bools(bools), _) => bools.0.iter().map(bool::to_string).collect(),
        (Elements::Strings(strings), _) => strings.0.iter().map(|text| format!("\"{text}\"")).collect(),
        (Elements::Bytes(bytes), DataType::Fp16) => {
            bytes.0.as_chunks().0.iter().map(|&pair| hexadecimal(f16::from_le_bytes(pair).into())).collect()
        }
        (Elements::Bytes(bytes), DataType::Uint32) => {
            bytes.0.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).to_string()).collect()
        }
        (Elements::Bytes(bytes), _) => bytes.0.iter().map(u8::to_string).collect(),
    }
}

fn nested(f: &mut Formatter, elements: &[String], shape: &[usize]) -> Result {
    let Some((_, inner)) = shape.split_first() else { return f.write_str(&elements[0]) };
    f.write_str("[")?;
    list(f, elements.chunks(inner.iter().product::<usize>().max(1)), |f, row| nested(f, row, inner))?;
    f.write_str("]")
}

/// C's `%a` of a finite number.
fn hexadecimal(number: f32) -> String {
    let sign = if number.is_sign_negative() { "-" } else { "" };
    if number == 0.0 {
        return format!("{sign}0x0p+0");
    }
    // Every f32, subnormal ones too, is a normal f64.
    let bits = f64::from(number.abs()).to_bits();
    let digits = format!("1.{:013x}", bits & ((1 << 52) - 1));
    format!("{sign}0x{}p{:+}", digits.trim_end_matches('0').trim_end_matches('.'), (bits >> 52) as i64 - 1023)
}

#[cfg(test)]
mod tests {
    #[test]
    fn floats_are_spelled_as_c_spells_them() {
        let spelled = [0.0, -0.0, 1.0, -1e4, 0.1, 1e-45].map(super::hexadecimal);
        assert_eq!(spelled, ["0x0p+0", "-0x0p+0", "0x1p+0", "-0x1.388p+13", "0x1.99999ap-4", "0x1p-149"]);
    }
}
