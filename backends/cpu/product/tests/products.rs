//! Every method that this processor has, beside a plain loop.

use oarlock_product::{Matrix, Method, Precision, Product, Rectify, Right, Start};

/// Rows, inner size and columns: around the edges of vectors, tiles, strips and blocks.
const SIZES: [[usize; 3]; 14] = [
    [0, 3, 4],
    [3, 0, 40],
    [3, 4, 0],
    [1, 1, 1],
    [37, 70, 1],
    [1, 33, 65],
    [7, 5, 10],
    [13, 31, 17],
    [26, 16, 48],
    [33, 64, 64],
    [101, 35, 129],
    [9, 1100, 70],
    [520, 20, 80],
    [14, 300, 600],
];

fn noise(len: usize, seed: u32) -> Vec<f32> {
    let hash =
        |index: u32| (index ^ seed << 24).wrapping_mul(0x9e37_79b9).rotate_left(13).wrapping_mul(0x85eb_ca6b);
    (0..len as u32).map(|index| (hash(index) >> 8) as f32 / (1 << 23) as f32 - 1.0).collect()
}

fn nearest_bf16(x: f32) -> f32 {
    let below = f32::from_bits(x.to_bits() & 0xffff_0000);
    let above = f32::from_bits(below.to_bits() + 0x1_0000);
    let (down, up) = ((x - below).abs(), (above - x).abs());
    if down < up || (down == up && below.to_bits() & 0x1_0000 == 0) { below } else { above }
}

/// A factor with a gap after each stored row, which holds NaN so that reading it would show.
struct Factor {
    values: Vec<f32>,
    size: [usize; 2],
    is_transposed: bool,
}

impl Factor {
    const GAP: usize = 3;

    fn new(size: [usize; 2], is_transposed: bool, seed: u32) -> Self {
        let stride = size[usize::from(!is_transposed)] + Self::GAP;
        let mut values = noise(size[usize::from(is_transposed)] * stride, seed);
        values.chunks_mut(stride).for_each(|row| row[stride - Self::GAP..].fill(f32::NAN));
        Self { values, size, is_transposed }
    }

    fn matrix(&self) -> Matrix<'_> {
        let [rows, columns] = self.size;
        match self.is_transposed {
            true => Matrix::new(&self.values, columns, rows, rows + Self::GAP).transposed(),
            false => Matrix::new(&self.values, rows, columns, columns + Self::GAP),
        }
    }

    fn at(&self, row: usize, column: usize, precision: Precision) -> f64 {
        let [rows, columns] = self.size.map(|len| len + Self::GAP);
        let value =
            self.values[if self.is_transposed { column * rows + row } else { row * columns + column }];
        f64::from(if precision == Precision::Bf16 { nearest_bf16(value) } else { value })
    }
}

fn cases() -> impl Iterator<Item = (Factor, Factor)> {
    SIZES.into_iter().flat_map(|[rows, inner, columns]| {
        (0..4).map(move |ways| {
            (Factor::new([rows, inner], ways & 1 > 0, 1), Factor::new([inner, columns], ways & 2 > 0, 2))
        })
    })
}

fn run(product: Product<'_>, method: Method, len: usize) -> Vec<f32> {
    let mut output = vec![7.0; len + 20];
    product.run(method, &mut output[..len]);
    assert_eq!(output.split_off(len), [7.0; 20], "{method:?} wrote past the output");
    output
}

#[test]
fn every_method_multiplies_every_shape_packed_or_not() {
    for (a, b) in cases() {
        let ([rows, inner], columns) = (a.size, b.size[1]);
        for precision in [Precision::F32, Precision::Bf16] {
            let element = |at: usize| {
                (0..inner).map(|k| a.at(at / columns, k, precision) * b.at(k, at % columns, precision)).sum()
            };
            let exact: Vec<f64> = (0..rows * columns).map(element).collect();
            for method in Method::available(precision) {
                let plain = run(Product::new(a.matrix(), Right::Plain(b.matrix())), method, exact.len());
                let is_close = plain
                    .iter()
                    .zip(&exact)
                    .all(|(&found, exact)| (f64::from(found) - exact).abs() <= 1e-6 * inner as f64);
                assert!(is_close, "{method:?} on {:?} by {:?}", a.size, b.size);

                let mut values = vec![f32::NAN; method.packed_span(inner, 0..columns).end];
                method.pack(b.matrix(), &mut values);
                let packed = run(
                    Product::new(a.matrix(), Right::Packed { values: &values, columns }),
                    method,
                    exact.len(),
                );
                assert!(
                    columns == 1 || packed == plain,
                    "{method:?} packed, on {:?} by {:?}",
                    a.size,
                    b.size
                );
            }
        }
    }
}

#[test]
fn cutting_a_product_changes_no_bit() {
    for (a, b) in cases().filter(|(a, _)| a.size[0] > 1) {
        let ([rows, inner], columns, left, right) = (a.size, b.size[1], a.matrix(), b.matrix());
        for precision in [Precision::F32, Precision::Bf16] {
            let method = Method::choose(precision, inner, columns);
            let of_rows = |rows: std::ops::Range<usize>| {
                run(
                    Product::new(left.row_range(rows.clone()), Right::Plain(right)),
                    method,
                    rows.len() * columns,
                )
            };
            assert_eq!([of_rows(0..1), of_rows(1..rows)].concat(), of_rows(0..rows));
        }
        let method = Method::choose(Precision::F32, inner, columns);
        let part = |depth: std::ops::Range<usize>| {
            Product::new(left.column_range(depth.clone()), Right::Plain(right.row_range(depth)))
        };
        let mut sums = run(part(0..inner / 3), method, rows * columns);
        Product { start: Start::Continue, ..part(inner / 3..inner) }.run(method, &mut sums);
        assert_eq!(sums, run(part(0..inner), method, rows * columns));
    }
}

#[test]
fn what_follows_a_product_has_the_bits_of_separate_steps() {
    for (a, b) in cases().filter(|(a, _)| a.size[1] <= Product::DEEPEST_ADD) {
        let (len, columns) = (a.size[0] * b.size[1], b.size[1]);
        let (bias, saved, old) = (noise(columns, 3), noise(len, 4), noise(len, 5));
        for method in [Precision::F32, Precision::Bf16].into_iter().flat_map(Method::available) {
            let plain = Product::new(a.matrix(), Right::Plain(b.matrix()));
            let sums = run(plain, method, len);
            for rectify in [Rectify::No, Rectify::Values, Rectify::Where(&saved)] {
                let finish = |at: usize| match (old[at] + sums[at] + bias[at % columns], rectify) {
                    (value, Rectify::Values) => value.max(0.0),
                    (_, Rectify::Where(_)) if saved[at] <= 0.0 => 0.0,
                    (value, _) => value,
                };
                let (expected, mut found) = ((0..len).map(finish).collect::<Vec<f32>>(), old.clone());
                let whole =
                    Product { start: Start::Add, bias: Some(&bias), rectify, inspects: true, ..plain };
                let largest = whole.run(method, &mut found);
                assert_eq!(found, expected, "{method:?}");
                assert_eq!(
                    largest,
                    expected.iter().fold(0f32, |most, value| most.max(value.abs())),
                    "{method:?}"
                );
            }
        }
    }
}

#[test]
fn nan_survives_rounding_and_a_relu_and_is_found() {
    // The second NaN has only low bits set, which plain rounding would turn into infinity.
    for nan in [f32::NAN, f32::from_bits(0x7f80_0001), f32::from_bits(u32::MAX)] {
        let (mut values, ones) = (vec![1.0; 40 * 40], vec![1.0; 40 * 40]);
        values[41] = nan;
        for method in [Precision::F32, Precision::Bf16].into_iter().flat_map(Method::available) {
            for [a, b] in [[&values, &ones], [&ones, &values]] {
                let plain =
                    Product::new(Matrix::new(a, 40, 40, 40), Right::Plain(Matrix::new(b, 40, 40, 40)));
                let mut output = vec![0.0; 40 * 40];
                let largest =
                    Product { rectify: Rectify::Values, inspects: true, ..plain }.run(method, &mut output);
                assert!(largest == f32::INFINITY && output[41].is_nan() && output[0] == 40.0, "{method:?}");
            }
        }
    }
}

#[test]
#[should_panic = "reaches outside"]
fn a_matrix_must_lie_within_its_values() {
    let _ = Matrix::new(&[0.0; 11], 3, 4, 4);
}
