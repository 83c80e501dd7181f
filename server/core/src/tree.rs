//! A tenant's log as an RFC 6962 Merkle tree.

use std::cell::RefCell;

use countersign_types::Digest;
use tlog_tiles::{Hash, HashReader};

/// Only what it takes to add leaves and find the root.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub size: u64,
    /// The roots of its perfect subtrees, largest first.
    pub frontier: Vec<Digest>,
}

pub fn leaf(data: &[u8]) -> Digest {
    Digest(tlog_tiles::record_hash(data).0)
}

fn parent(left: Digest, right: Digest) -> Digest {
    Digest(tlog_tiles::node_hash(Hash(left.0), Hash(right.0)).0)
}

impl Tree {
    /// `keep` gets the leaf and each subtree that it completes: the hashes that proofs are made of.
    pub fn push(&mut self, leaf: Digest, mut keep: impl FnMut(Digest)) {
        let mut top = leaf;
        keep(top);
        for _ in 0..self.size.trailing_ones() {
            top = parent(self.frontier.pop().unwrap_or_default(), top);
            keep(top);
        }
        self.frontier.push(top);
        self.size += 1;
    }

    pub fn root(&self) -> Digest {
        let from_the_right = self.frontier.iter().rev().copied();
        from_the_right
            .reduce(|right, left| parent(left, right))
            .unwrap_or(Digest(tlog_tiles::EMPTY_HASH.0))
    }
}

/// Where `push` gave a hash to `keep`: at which leaf, and after how many others since leaf `from`.
#[derive(Clone, Copy)]
pub struct Place(u64);

impl Place {
    pub fn leaf(self) -> u64 {
        let (level, number) = tlog_tiles::split_stored_hash_index(self.0);
        ((number + 1) << level) - 1
    }

    pub fn since(self, from: u64) -> usize {
        (self.0 - tlog_tiles::stored_hash_index(0, from)) as usize
    }
}

struct Reader<F>(RefCell<F>);

impl<F: FnMut(Place) -> Digest> HashReader for Reader<F> {
    fn read_hashes(&self, places: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(places.iter().map(|place| Hash(self.0.borrow_mut()(Place(*place)).0)).collect())
    }
}

/// The proof that leaf `index` is in the tree of `size`. Which hashes it reads depends only on those.
pub fn prove(size: u64, index: u64, read: impl FnMut(Place) -> Digest) -> Option<Vec<Digest>> {
    let proof = tlog_tiles::prove_record(size, index, &Reader(RefCell::new(read))).ok()?;
    Some(proof.into_iter().map(|hash| Digest(hash.0)).collect())
}

pub fn includes(
    (size, root): (u64, Digest),
    (index, leaf): (u64, Digest),
    proof: &[Digest],
) -> bool {
    let proof = proof.iter().map(|hash| Hash(hash.0)).collect();
    tlog_tiles::check_record(&proof, size, Hash(root.0), index, Hash(leaf.0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_leaf_of_every_size_has_a_proof_and_no_other_leaf_does() {
        let (mut tree, mut kept) = (Tree::default(), Vec::new());
        for number in 0..70_u8 {
            tree.push(leaf(&[number]), |hash| kept.push(hash));
            for index in 0..tree.size {
                let proof = prove(tree.size, index, |place| kept[place.since(0)]).unwrap();
                let holds =
                    |data| includes((tree.size, tree.root()), (index, leaf(&[data])), &proof);
                assert!(holds(index as u8) && !holds(99));
            }
        }
    }
}
