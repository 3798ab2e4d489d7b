//! Matrix products. `Gemm` and `Einsum` are made of `MatMul`, transposes and sums.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{Ops, Var};

use super::call::Call;
use super::elementwise::broadcast;
use super::known::Known;
use super::lowering::Lowering;
use super::number::Binary;
use super::value::{Dim, Frame, MIXES_ROWS, Rows, Value};

impl Lowering<'_> {
    pub fn matmul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        let misfit = || format!("it multiplies the shapes {:?} and {:?}", a.dims(), b.dims());
        let (a_stack, height, b_stack, width) = match (a.shape(), b.shape()) {
            ([], _) | (_, []) => bail!(misfit()),
            (_, [_]) => {
                let column = self.regroup(b, 1..1, &[Dim::ONE])?;
                let product = self.matmul(a, &column)?;
                return self.regroup(&product, product.rank() - 1..product.rank(), &[]);
            }
            ([_], _) => {
                let row = self.regroup(a, 0..0, &[Dim::ONE])?;
                let product = self.matmul(&row, b)?;
                return self.regroup(&product, product.rank() - 2..product.rank() - 1, &[]);
            }
            ([a_stack @ .., height, _], [b_stack @ .., _, width]) => (a_stack, *height, b_stack, *width),
        };
        let depths = [a.dims()[a.rank() - 1], b.dims()[b.rank() - 2]];
        ensure!(depths[0] == depths[1], misfit());
        ensure!(!depths[0].per_row, MIXES_ROWS);
        let shape = [broadcast(&[a_stack, b_stack]).with_context(misfit)?, vec![height, width]].concat();

        let mut frame = Frame::of(&[a, b])?;
        let is_layer = b.rank() == 2 && b.rows() == Rows::None;
        if frame.rows.axis().is_some_and(|axis| axis + 2 < frame.rank) {
            frame.check_repeats(&[a, b])?;
        } else if !is_layer {
            frame.dropped = None;
        }
        let b_dims = if is_layer { b.shape().to_vec() } else { frame.dims(b.shape()) };
        let (left, right) = (self.factor(a, frame.dims(a.shape()))?, self.factor(b, b_dims)?);
        let result = self.program.matmul_transposed(left, right, [a.is_swapped(), b.is_swapped()])?;
        self.live(result, &shape, frame.rows)
    }

    /// The variable of an operand, which stays swapped if it is, since the product can transpose it.
    fn factor(&mut self, x: &Value, mut dims: Vec<usize>) -> Result<Var> {
        match (x, &mut dims[..]) {
            (Value::Live(view), [.., rows, columns]) if view.swapped => {
                std::mem::swap(rows, columns);
                self.with_dims(view.var, &dims)
            }
            _ => self.var(x, &dims),
        }
    }
}

pub fn gemm(to: &mut Lowering, call: &Call) -> Result<Value> {
    let [a, b] = [(0, "transA"), (1, "transB")].map(|(index, flag)| {
        let factor = call.input(index)?;
        ensure!(index == 0 || factor.rank() == 2, "expected a matrix, found the shape {:?}", factor.dims());
        if call.flag(flag, false) && factor.rank() > 1 {
            to.swap_last_axes(factor)
        } else {
            Ok(factor.clone())
        }
    });
    let product = to.matmul(&a?, &b?)?;
    let product = to.with_number(Binary::Mul, &product, call.float("alpha", 1.0))?;
    let beta = call.float("beta", 1.0);
    let Some(bias) = call.optional(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = to.with_number(Binary::Mul, bias, beta)?;
    to.binary(Binary::Add, &product, &bias)
}

/// An operand of `Einsum`, with a letter for each axis.
struct Term {
    value: Value,
    letters: Vec<u8>,
}

impl Term {
    fn dims(&self, letters: &[u8]) -> Vec<Dim> {
        self.axes(letters).into_iter().map(|axis| self.value.dims()[axis]).collect()
    }

    fn axes(&self, letters: &[u8]) -> Vec<usize> {
        letters.iter().filter_map(|letter| self.letters.iter().position(|own| own == letter)).collect()
    }

    fn those(&self, wanted: impl Fn(&u8) -> bool) -> Vec<u8> {
        self.letters.iter().copied().filter(wanted).collect()
    }

    /// With each letter once. One that repeats takes the entries at which its axes agree.
    fn along_diagonals(mut self, to: &mut Lowering) -> Result<Self> {
        let twice = |letters: &[u8]| {
            (0..letters.len())
                .find_map(|at| Some([letters[..at].iter().position(|&it| it == letters[at])?, at]))
        };
        while let Some(pair) = twice(&self.letters) {
            let [len, other] = pair.map(|axis| self.value.dims()[axis]);
            ensure!(len == other, "an index has different sizes in one operand");
            let order: Vec<_> =
                (0..self.letters.len()).filter(|axis| !pair.contains(axis)).chain(pair).collect();
            let (last, moved) = (order.len() - 2, to.transpose(&self.value, &order)?);
            let square = to.regroup(&moved, last..last + 2, &[Dim::product(&[len, len])?])?;
            let diagonal = Known::ints((0..len.size).map(|at| (at * (len.size + 1)) as i64));
            let value = to.gather(&square, &Value::Known(diagonal), -1)?;
            self = Self { value, letters: order[..=last].iter().map(|&axis| self.letters[axis]).collect() };
        }
        Ok(self)
    }

    /// Sums over the letters that are not `kept`.
    fn summed(self, to: &mut Lowering, kept: impl Fn(&u8) -> bool) -> Result<Self> {
        let axes = self.axes(&self.those(|letter| !kept(letter)));
        let sum = to.reduce(Binary::Add, &self.value, &axes)?;
        Ok(Self { value: to.without_axes(&sum, &axes)?, letters: self.those(kept) })
    }

    /// With one axis for each group of letters.
    fn grouped(&self, to: &mut Lowering, groups: &[&[u8]]) -> Result<Value> {
        let ordered = to.transpose(&self.value, &self.axes(&groups.concat()))?;
        let dims = groups.iter().map(|group| Dim::product(&self.dims(group))).collect::<Result<Vec<_>>>()?;
        to.reshape(&ordered, &dims)
    }

    fn times(self, other: Self, to: &mut Lowering, kept: &[u8]) -> Result<Self> {
        let a = self.summed(to, |letter| kept.contains(letter) || other.letters.contains(letter))?;
        let b = other.summed(to, |letter| kept.contains(letter) || a.letters.contains(letter))?;
        let stack = a.those(|letter| b.letters.contains(letter) && kept.contains(letter));
        let inner = a.those(|letter| !kept.contains(letter));
        let left = a.those(|letter| !b.letters.contains(letter));
        let right = b.those(|letter| !a.letters.contains(letter));
        let shared = [&stack[..], &inner].concat();
        ensure!(a.dims(&shared) == b.dims(&shared), "an index has different sizes in its operands");
        let first = usize::from(stack.is_empty());
        let a_matrix = a.grouped(to, &[&stack[..], &left, &inner][first..])?;
        let b_matrix = b.grouped(to, &[&stack[..], &inner, &right][first..])?;
        let product = to.matmul(&a_matrix, &b_matrix)?;
        let value = to.reshape(&product, &[a.dims(&stack), a.dims(&left), b.dims(&right)].concat())?;
        Ok(Self { value, letters: [stack, left, right].concat() })
    }
}

pub fn einsum(to: &mut Lowering, call: &Call) -> Result<Value> {
    const LONGEST: usize = 256;
    let equation = String::from_utf8_lossy(call.text("equation")).replace(' ', "");
    let (sources, result) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let values = call.all_inputs()?;
    ensure!(equation.len() <= LONGEST, "its equation is too long");
    ensure!(sources.split(',').count() == values.len(), "its equation is not for {} operands", values.len());
    // The axes under an ellipsis get the codes from 0, counted from the last.
    let spell = |text: &str, hidden: usize| -> Result<Vec<u8>> {
        let letters = match text.split_once("...") {
            Some((before, after)) => {
                before.bytes().chain((0..hidden as u8).rev()).chain(after.bytes()).collect()
            }
            None => text.as_bytes().to_vec(),
        };
        Ok(letters)
    };
    let (mut terms, mut most_hidden) = (Vec::new(), 0);
    for (text, value) in sources.split(',').zip(values) {
        let hidden = value.rank().saturating_sub(text.replace("...", "").len());
        let letters = spell(text, hidden)?;
        ensure!(letters.len() == value.rank(), "{text:?} does not fit the shape {:?}", value.dims());
        most_hidden = most_hidden.max(hidden);
        terms.push(Term { value: value.clone(), letters }.along_diagonals(to)?);
    }
    let is_long = |term: &Term, letter: &u8| term.dims(&[*letter]).iter().any(|&dim| dim != Dim::ONE);
    for at in 0..terms.len() {
        // An axis of one entry is repeated for the others' entries, so the operand does not depend on its index.
        let repeated = terms[at]
            .those(|letter| !is_long(&terms[at], letter) && terms.iter().any(|term| is_long(term, letter)));
        if !repeated.is_empty() {
            let value = to.without_axes(&terms[at].value, &terms[at].axes(&repeated))?;
            terms[at] = Term { value, letters: terms[at].those(|letter| !repeated.contains(letter)) };
        }
    }
    let once = ('A'..='z').filter(|&letter| sources.matches(letter).count() == 1);
    let result = spell(result.unwrap_or(&format!("...{}", once.collect::<String>())), most_hidden)?;

    let mut total = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let kept: Vec<_> = terms.iter().flat_map(|term| &term.letters).chain(&result).copied().collect();
        total = total.times(next, to, &kept)?;
    }
    let total = total.summed(to, |letter| result.contains(letter))?;
    ensure!(total.letters.len() == result.len(), "its result has an index that no operand has");
    to.transpose(&total.value, &total.axes(&result))
}
