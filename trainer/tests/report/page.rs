//! Reading `report.html` as a person would.

use crate::common::Scratch;

/// The page, or a part of it.
pub struct Page(pub String);

impl Page {
    pub fn of(scratch: &Scratch, run: &str) -> Self {
        Self(scratch.text(&format!("{run}/report.html")).split_once("<body>").unwrap().1.to_owned())
    }

    /// What lies between each `start` and the next `end`.
    pub fn all(&self, start: &str, end: &str) -> Vec<Self> {
        self.0.split(start).skip(1).map(|rest| Self(rest.split(end).next().unwrap().to_owned())).collect()
    }

    /// The contents of each element of this kind.
    pub fn elements(&self, tag: &str) -> Vec<Self> {
        let inside = |part: Self| Self(part.0.split_once('>').unwrap().1.to_owned());
        self.all(&format!("<{tag}"), &format!("</{tag}>")).into_iter().map(inside).collect()
    }

    pub fn text(&self) -> String {
        String::from_iter(self.0.split('<').map(|part| part.rsplit('>').next().unwrap()))
    }

    pub fn titles(&self) -> Vec<String> {
        self.elements("h3").iter().map(Self::text).collect()
    }

    #[track_caller]
    pub fn card(&self, title: &str) -> Self {
        let mut cards = self.all(&format!("<h3>{title}</h3>"), "<h3>");
        cards.pop().unwrap_or_else(|| panic!("{title} is not among {:?}", self.titles()))
    }

    /// The numbers in the text. A percentage is given as a share.
    pub fn numbers(&self) -> Vec<f64> {
        let number = |word: &str| {
            let word = word.trim_end_matches(['.', ',', ':']).replace(',', "");
            word.strip_suffix('%').map_or(word.parse().ok(), |it| Some(it.parse::<f64>().ok()? / 100.0))
        };
        Self(self.0.replace('<', " <")).text().split_whitespace().filter_map(number).collect()
    }

    /// A score at the top, and then that of the constant guess.
    #[track_caller]
    pub fn score(&self, title: &str) -> Vec<f64> {
        self.all(&format!("<dt>{title}</dt>"), "</dd>").pop().expect(title).numbers()
    }

    /// The points of a chart's shape, as shares of its width and height.
    pub fn shape(&self, element: &str, class: &str) -> Vec<[f64; 2]> {
        let points = self.all(&format!("<{element} class=\"{class}\" points=\""), "\"").pop().unwrap();
        let share = |percent: &str| percent.parse::<f64>().unwrap() / 100.0;
        let pairs = points.0.split_whitespace().map(|pair| pair.split_once(',').unwrap());
        pairs.map(|(left, top)| [share(left), 1.0 - share(top)]).collect()
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        assert!(self.text().contains(words), "{words:?} is not in:\n{}", self.text());
    }
}

/// The page rounds to three or four digits.
#[track_caller]
pub fn assert_shown(shown: &[f64], expected: &[f64]) {
    let is_near =
        |(shown, expected): (&f64, &f64)| (shown - expected).abs() <= 6e-4 * expected.abs().max(1.0);
    assert!(
        shown.len() == expected.len() && shown.iter().zip(expected).all(is_near),
        "{shown:?} for {expected:?}"
    );
}
