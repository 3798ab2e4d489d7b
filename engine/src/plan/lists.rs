//! Many short lists of numbers in one allocation, as a plan with a million edges needs them.

/// A list of indices for each of `0..len`, all in one allocation.
#[derive(Debug)]
pub(crate) struct Lists {
    ends: Vec<u32>,
    items: Vec<u32>,
}

impl Default for Lists {
    fn default() -> Self {
        Self { ends: vec![0], items: Vec::new() }
    }
}

impl Lists {
    /// Groups `(list, item)` pairs, keeping their order within each list.
    pub fn from_pairs(len: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut ends = vec![0; len + 2];
        pairs.clone().for_each(|(list, _)| ends[list as usize + 2] += 1);
        (2..ends.len()).for_each(|index| ends[index] += ends[index - 1]);
        let mut items = vec![0; ends[len + 1] as usize];
        for (list, item) in pairs {
            let end = &mut ends[list as usize + 1];
            items[*end as usize] = item;
            *end += 1;
        }
        ends.pop();
        Self { ends, items }
    }

    pub fn push(&mut self, list: impl IntoIterator<Item = u32>) {
        self.items.extend(list);
        self.ends.push(self.items.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len() - 1
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn get(&self, list: u32) -> &[u32] {
        &self.items[self.ends[list as usize] as usize..self.ends[list as usize + 1] as usize]
    }

    pub fn pairs(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.len() as u32).flat_map(|list| self.get(list).iter().map(move |&item| (list, item)))
    }

    /// For lists of edges: the same edges, the other way round, each list in rising order.
    pub fn reversed(&self) -> Self {
        Self::from_pairs(self.len(), self.pairs().map(|(list, item)| (item, list)))
    }
}
