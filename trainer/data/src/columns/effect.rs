//! How the label goes with a column of numbers. Near amounts have like effects, and near ids do not.

/// With fewer values, a curve cannot be told from jumps, and a network learns either.
const FEWEST_VALUES: usize = 10;
/// How many standard deviations a finding must be from what chance gives.
const CERTAINTY: f64 = 5.0;
/// One step, as between zero and all other values, counts for no more than this many chance ones.
const LARGEST_JUMP: f64 = 9.0;
/// The share of the effect's variance that lies between neighbours: 1 for ids, and near 0 for a curve.
const LEAST_ROUGHNESS: f64 = 0.55;
/// Beside this many amounts on one scale, as pixels are, a column by which the label jumps is one more.
pub const PEERS: usize = 8;
const MOST_CLASSES: usize = 10;

/// A sample's labels as numbers: their ranks, or for each of a few classes, whether a row has it.
pub struct Outcomes(Vec<Vec<f64>>);

/// The labels of the rows that have one value.
struct Group {
    rows: f64,
    mean: f64,
    squares: f64,
}

impl Outcomes {
    pub fn new(labels: &[&str]) -> Self {
        let number = |text: &str| text.parse::<f64>().unwrap_or(0.0);
        let mut order: Vec<_> =
            labels.iter().enumerate().map(|(row, &text)| (number(text), text, row)).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
        let mut classes: Vec<_> = order.chunk_by(|a, b| a.1 == b.1).collect();
        let (mut ranks, mut below) = (vec![0.0; labels.len()], 0);
        for class in &classes {
            class.iter().for_each(|entry| ranks[entry.2] = (2 * below + class.len()) as f64);
            below += class.len();
        }
        classes.retain(|class| class.len() * 2 * MOST_CLASSES >= labels.len());
        let indicator = |class: &&[(f64, &str, usize)]| {
            labels.iter().map(|&text| f64::from(text == class[0].1)).collect()
        };
        let indicators = classes.iter().filter(|_| classes.len() > 2).take(MOST_CLASSES).map(indicator);
        Self([ranks].into_iter().chain(indicators).collect())
    }

    /// Whether each value has an effect of its own, which its neighbours' say little about. `values` has one
    /// entry a row, with NaN for a missing one.
    pub fn jump_with(&self, values: &[f64]) -> bool {
        let order = ascending(values);
        let runs: Vec<_> =
            order.chunk_by(|&a, &b| values[a] == values[b]).filter(|run| run.len() > 1).collect();
        let groups = |outcome: &[f64]| runs.iter().map(|run| Group::new(run, outcome)).collect::<Vec<_>>();
        runs.len() >= FEWEST_VALUES && self.0.iter().any(|outcome| are_jagged(&groups(outcome)))
    }

    /// Whether the label rises or falls with the value.
    pub fn follow(&self, values: &[f64]) -> bool {
        let order = ascending(values);
        let runs: Vec<_> = order.chunk_by(|&a, &b| values[a] == values[b]).collect();
        let mut places = vec![0.0; values.len()];
        for (place, run) in runs.iter().enumerate() {
            run.iter().for_each(|&row| places[row] = place as f64);
        }
        let x = Group::new(&order, &places);
        let correlates = |outcome: &Vec<f64>| {
            let y = Group::new(&order, outcome);
            let product: f64 =
                order.iter().map(|&row| (places[row] - x.mean) * (outcome[row] - y.mean)).sum();
            product.powi(2) * x.rows > CERTAINTY.powi(2) * x.squares * y.squares
        };
        runs.len() >= FEWEST_VALUES && self.0.iter().any(correlates)
    }
}

/// The rows that have a value, in its order.
fn ascending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).filter(|&row| !values[row].is_nan()).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    order
}

impl Group {
    fn new(rows: &[usize], outcome: &[f64]) -> Self {
        let mean = average(rows.iter().map(|&row| outcome[row]));
        let squares = rows.iter().map(|&row| (outcome[row] - mean).powi(2)).sum();
        Self { rows: rows.len() as f64, mean, squares }
    }

    /// The variance that chance gives the mean.
    fn noise(&self) -> f64 {
        self.squares / (self.rows - 1.0) / self.rows
    }

    /// The squared step to another group's mean, in units that make it 1 on average if the rows are dealt
    /// out by chance.
    fn jump(&self, other: &Self) -> f64 {
        let rows = self.rows + other.rows;
        let between = (self.mean - other.mean).powi(2) * self.rows * other.rows / rows;
        let total = between + self.squares + other.squares;
        if total > 0.0 { between / total * (rows - 1.0) } else { 1.0 }
    }
}

fn are_jagged(groups: &[Group]) -> bool {
    // The ends of a scale, such as black and white, are often unlike the values beside them.
    let groups = &groups[1..groups.len() - 1];
    let neighbours = || groups.iter().zip(&groups[1..]);
    let jumps: Vec<_> = neighbours().map(|(a, b)| a.jump(b).min(LARGEST_JUMP)).collect();
    // A jump's variance is 2, and its covariances with the two beside it add 1.
    let by_chance = 1.0 + CERTAINTY * (3.0 / jumps.len() as f64).sqrt();
    let centre = average(groups.iter().map(|group| group.mean));
    let effect = average(groups.iter().map(|group| (group.mean - centre).powi(2) - group.noise()));
    let steps = average(neighbours().map(|(a, b)| (a.mean - b.mean).powi(2) - a.noise() - b.noise()));
    average(jumps.into_iter()) > by_chance && steps / 2.0 > LEAST_ROUGHNESS * effect
}

fn average(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}
