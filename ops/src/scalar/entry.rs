//! The macros that turn the short entries of `activations` and `arithmetic` into types.

/// Defines the type `$name` as a [`Formula`](super::Formula).
macro_rules! formula {
    ($name:ident, $kind:expr, [$($attr:ident),*], |$first:ident, $second:tt| $body:expr $(, $two:expr)?) => {
        struct $name;

        const _: () = assert!(
            <$name as $crate::scalar::Formula>::ATTRS.len() <= $crate::scalar::SETTINGS,
            "the op has more attributes than `SETTINGS` allows"
        );

        impl $crate::scalar::Formula for $name {
            const KIND: &'static str = $kind;
            const ATTRS: &'static [&'static str] = &[$(stringify!($attr)),*];

            #[inline(always)]
            fn apply<S: Scalar>(
                $first: Real<S>,
                $second: Real<S>,
                #[allow(unused_variables)] [$($attr,)* ..]: [Real<S>; $crate::scalar::SETTINGS],
            ) -> Real<S> {
                $body
            }

            $(
                #[inline(always)]
                fn with_two<S: Scalar>($first: Real<S>) -> Option<Real<S>> {
                    Some($two)
                }
            )?
        }
    };
}

/// Turns the table into the enum `Activation`, and a function `visit` that hands out the formulas.
macro_rules! activations {
    ($(
        $(#[$doc:meta])*
        $name:ident $({ $($attr:ident),* })? = $kind:literal {
            value: |$x:ident| $value:expr,
            gradient: |$grad:ident, $at:ident: $saved:ident| $gradient:expr,
        }
    )*) => {
        /// A function of one `f32` element, with its gradient. [`apply`](Self::apply) adds it to a
        /// program.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each variant describes its fields")]
        pub enum Activation {
            $($(#[$doc])* $name $({ $($attr: f32),* })?,)*
        }

        impl Activation {
            /// One of each kind, for checks and tests. A first setting is -0.5, and a second 0.75.
            pub const EXAMPLES: &[Self] = &[$({
                let [$($($attr,)*)? ..] = [-0.5f32, 0.75];
                Self::$name { $($($attr),*)? }
            }),*];

            /// Applies the function to each element of `x`.
            pub fn apply(self, program: &mut Program, x: Var) -> Result<Var> {
                program.apply(self.op(""), &[x])
            }

            /// The op of the backward pass. Its inputs are the gradient of the function's output,
            /// and then the function's input or its output, whichever the derivative follows from.
            pub fn gradient_op(self) -> Op {
                self.op("_grad")
            }

            fn op(self, suffix: &str) -> Op {
                match self {$(
                    Self::$name { $($($attr),*)? } => {
                        Op::new(&[$kind, suffix].concat())$($(.with(stringify!($attr), f64::from($attr)))*)?
                    }
                )*}
            }
        }

        pub(super) fn visit(visitor: &mut impl Visitor) -> Result<()> {
            $({
                formula!(Value, $kind, [$($($attr),*)?], |$x, _| $value);
                formula!(Gradient, concat!($kind, "_grad"), [$($($attr),*)?], |$grad, $at| $gradient);
                visitor.activation::<Value, Gradient>(Saved::$saved)?;
            })*
            Ok(())
        }
    };
}

pub(super) use {activations, formula};
