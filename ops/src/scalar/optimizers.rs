//! The optimizers' rules, each as two formulas.
//!
//! The first runs once for each update, in `f64`, and folds the rate, the update's number and the
//! settings into a few constants. The second runs for each element, in `f32`. A GPU runs both, so
//! that a recorded step follows the rate and the number without the host's help.

use super::expression::Expression;
use super::real::{Real, Scalar};

/// The most settings that a rule may have.
pub const RULE_SETTINGS: usize = 5;

/// What a rule's constants are computed from.
#[derive(Clone, Copy, Debug)]
pub struct Step<S> {
    /// The learning rate.
    pub rate: Real<S>,
    /// The number of this update, counted from 1.
    pub number: Real<S>,
    /// The optimizer's settings, in the order that its [`RuleKind`] gives, and then zeros.
    pub settings: [Real<S>; RULE_SETTINGS],
}

/// A rule that keeps `VALUES` numbers for each element: the weight, and then its state.
pub trait Rule<const VALUES: usize, const CONSTANTS: usize>: 'static {
    /// What is the same for all elements in one update.
    fn constants<S: Scalar>(step: Step<S>) -> [Real<S>; CONSTANTS];

    /// An element's new values.
    fn update<S: Scalar>(
        constants: [Real<S>; CONSTANTS],
        values: [Real<S>; VALUES],
        grad: Real<S>,
    ) -> [Real<S>; VALUES];
}

/// What a backend makes of a rule.
pub trait RuleUser {
    /// Such as a kernel.
    type Made;

    /// Makes it of the rule `R`.
    fn make<R: Rule<VALUES, CONSTANTS>, const VALUES: usize, const CONSTANTS: usize>(self) -> Self::Made;
}

/// The name of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    /// SGD without momentum. Its setting is the weight decay.
    Sgd,
    /// SGD with momentum. Its settings are the weight decay and the momentum.
    Momentum,
    /// Adagrad. Its settings are the weight decay and epsilon.
    Adagrad,
    /// Adam. Its settings are the coupled and the decoupled weight decay, both betas and epsilon.
    Adam,
}

impl RuleKind {
    /// Every rule.
    pub const ALL: &[Self] = &[Self::Sgd, Self::Momentum, Self::Adagrad, Self::Adam];

    /// Hands the rule's formulas to `user`.
    pub fn give_to<U: RuleUser>(self, user: U) -> U::Made {
        match self {
            Self::Sgd => user.make::<Sgd, _, _>(),
            Self::Momentum => user.make::<Momentum, _, _>(),
            Self::Adagrad => user.make::<Adagrad, _, _>(),
            Self::Adam => user.make::<Adam, _, _>(),
        }
    }

    /// The rule's formulas as data.
    pub fn record(self) -> RecordedRule {
        self.give_to(Recorder)
    }

    /// The number of values for each element: the weight and its state.
    pub fn values(self) -> usize {
        self.give_to(Counter)
    }
}

struct Sgd;

impl Rule<1, 2> for Sgd {
    fn constants<S: Scalar>(Step { rate, settings: [decay, ..], .. }: Step<S>) -> [Real<S>; 2] {
        [rate, decay]
    }

    #[inline(always)]
    fn update<S: Scalar>([rate, decay]: [Real<S>; 2], [weight]: [Real<S>; 1], grad: Real<S>) -> [Real<S>; 1] {
        [flush(weight - rate * (grad + decay * weight))]
    }
}

struct Momentum;

impl Rule<2, 3> for Momentum {
    fn constants<S: Scalar>(Step { rate, settings: [decay, momentum, ..], .. }: Step<S>) -> [Real<S>; 3] {
        [rate, decay, momentum]
    }

    #[inline(always)]
    fn update<S: Scalar>(
        [rate, decay, momentum]: [Real<S>; 3],
        [weight, velocity]: [Real<S>; 2],
        grad: Real<S>,
    ) -> [Real<S>; 2] {
        let velocity = flush(momentum * velocity + (grad + decay * weight));
        [flush(weight - rate * velocity), velocity]
    }
}

struct Adagrad;

impl Rule<2, 3> for Adagrad {
    fn constants<S: Scalar>(Step { rate, settings: [decay, epsilon, ..], .. }: Step<S>) -> [Real<S>; 3] {
        [rate, decay, epsilon]
    }

    #[inline(always)]
    fn update<S: Scalar>(
        [rate, decay, epsilon]: [Real<S>; 3],
        [weight, squares]: [Real<S>; 2],
        grad: Real<S>,
    ) -> [Real<S>; 2] {
        let grad = grad + decay * weight;
        let squares = squares + square(grad);
        [flush(weight - rate * grad / (squares.sqrt() + epsilon)), squares]
    }
}

struct Adam;

impl Rule<3, 8> for Adam {
    fn constants<S: Scalar>(Step { rate, number, settings }: Step<S>) -> [Real<S>; 8] {
        let [coupled, decoupled, beta1, beta2, epsilon] = settings;
        let step_size = rate / (1.0 - beta1.pow(number));
        let unbias = 1.0 / (1.0 - beta2.pow(number)).sqrt();
        let (shrink, fresh1, fresh2) = (1.0 - rate * decoupled, 1.0 - beta1, 1.0 - beta2);
        [step_size, unbias, shrink, coupled, fresh1, fresh2, beta2, epsilon]
    }

    #[inline(always)]
    fn update<S: Scalar>(
        [step_size, unbias, shrink, coupled, fresh1, fresh2, beta2, epsilon]: [Real<S>; 8],
        [weight, first, second]: [Real<S>; 3],
        grad: Real<S>,
    ) -> [Real<S>; 3] {
        let grad = grad + coupled * weight;
        let first = flush(first + fresh1 * (grad - first));
        let second = flush(beta2 * second + fresh2 * square(grad));
        [flush(weight * shrink - step_size * first / (second.sqrt() * unbias + epsilon)), first, second]
    }
}

/// Turns a value that has decayed below 1e-30 into 0. That is far above the denormal range, which is
/// slow on many processors, so that products with these values stay out of it too.
#[inline(always)]
pub fn flush<S: Scalar>(value: Real<S>) -> Real<S> {
    value.abs().below(1e-30).select(0.0, value)
}

/// A square that is never denormal.
#[inline(always)]
fn square<S: Scalar>(value: Real<S>) -> Real<S> {
    let value = value.abs().below(1e-17).select(0.0, value);
    value * value
}

/// A rule's formulas as data.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedRule {
    /// Its inputs are the rate, the number and the settings.
    pub constants: Expression,
    /// Its inputs are the constants, the values and the gradient.
    pub update: Expression,
}

struct Recorder;

impl RuleUser for Recorder {
    type Made = RecordedRule;

    fn make<R: Rule<VALUES, CONSTANTS>, const VALUES: usize, const CONSTANTS: usize>(self) -> RecordedRule {
        RecordedRule {
            constants: Expression::record(|inputs| {
                R::constants(Step { rate: inputs.one(), number: inputs.one(), settings: inputs.several() })
            }),
            update: Expression::record(|inputs| R::update(inputs.several(), inputs.several(), inputs.one())),
        }
    }
}

struct Counter;

impl RuleUser for Counter {
    type Made = usize;

    fn make<R: Rule<VALUES, CONSTANTS>, const VALUES: usize, const CONSTANTS: usize>(self) -> usize {
        VALUES
    }
}
