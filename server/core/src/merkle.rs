//! The Merkle tree over a tenant's audit log, as RFC 6962 defines it.

use std::cell::RefCell;

use countersign_types::Digest;
use tlog_tiles::{Hash, HashReader};

/// The part of a Merkle tree that is needed to append leaves and compute the root.
#[derive(Clone, Debug, Default)]
pub struct MerkleTree {
    /// The number of leaves.
    pub size: u64,
    /// The roots of the tree's perfect subtrees, largest first.
    pub frontier: Vec<Digest>,
}

pub fn leaf_hash(data: &[u8]) -> Digest {
    Digest(tlog_tiles::record_hash(data).0)
}

fn parent_hash(left: Digest, right: Digest) -> Digest {
    Digest(tlog_tiles::node_hash(Hash(left.0), Hash(right.0)).0)
}

impl MerkleTree {
    /// Appends a leaf. `store` is called with the leaf's hash, and then with the root of each
    /// subtree that the leaf completes. Proofs are built from those hashes.
    pub fn push(&mut self, leaf: Digest, mut store: impl FnMut(Digest)) {
        let mut top = leaf;
        store(top);
        for _ in 0..self.size.trailing_ones() {
            top = parent_hash(self.frontier.pop().unwrap_or_default(), top);
            store(top);
        }
        self.frontier.push(top);
        self.size += 1;
    }

    pub fn root(&self) -> Digest {
        let from_the_right = self.frontier.iter().rev().copied();
        from_the_right
            .reduce(|right, left| parent_hash(left, right))
            .unwrap_or(Digest(tlog_tiles::EMPTY_HASH.0))
    }
}

/// The position of a hash among all the hashes that `MerkleTree::push` has passed to `store`.
#[derive(Clone, Copy)]
pub struct StoredHashIndex(u64);

impl StoredHashIndex {
    /// Returns the index of the leaf whose `push` stored this hash.
    pub fn leaf_index(self) -> u64 {
        let (level, number) = tlog_tiles::split_stored_hash_index(self.0);
        ((number + 1) << level) - 1
    }

    /// Returns how many hashes were stored before this one, counted from the leaf with the index
    /// `first_leaf`.
    pub fn offset_from_leaf(self, first_leaf: u64) -> usize {
        (self.0 - tlog_tiles::stored_hash_index(0, first_leaf)) as usize
    }
}

/// Adapts a closure to the interface through which `tlog_tiles` reads stored hashes.
struct ClosureReader<F>(RefCell<F>);

impl<F: FnMut(StoredHashIndex) -> Digest> HashReader for ClosureReader<F> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes
            .iter()
            .map(|index| Hash(self.0.borrow_mut()(StoredHashIndex(*index)).0))
            .collect())
    }
}

/// Returns the proof that the leaf `index` is in the tree with `size` leaves. Which hashes are
/// `read` depends only on those two numbers.
pub fn inclusion_proof(
    size: u64,
    index: u64,
    read: impl FnMut(StoredHashIndex) -> Digest,
) -> Option<Vec<Digest>> {
    let proof = tlog_tiles::prove_record(size, index, &ClosureReader(RefCell::new(read))).ok()?;
    Some(proof.into_iter().map(|hash| Digest(hash.0)).collect())
}

/// The hashes that lead from the leaf at `leaf_index` to the root of a tree of `tree_size` leaves.
pub struct InclusionProof<'a> {
    pub tree_size: u64,
    pub leaf_index: u64,
    pub hashes: &'a [Digest],
}

impl InclusionProof<'_> {
    /// Returns whether this proves that `leaf` is in the tree with this `root`.
    pub fn proves(&self, leaf: Digest, root: Digest) -> bool {
        let Self { tree_size, leaf_index, hashes } = *self;
        let hashes = hashes.iter().map(|hash| Hash(hash.0)).collect();
        tlog_tiles::check_record(&hashes, tree_size, Hash(root.0), leaf_index, Hash(leaf.0)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_leaf_of_every_size_has_a_proof_and_no_other_leaf_does() {
        let mut tree = MerkleTree::default();
        let mut stored = Vec::new();
        for number in 0..70_u8 {
            tree.push(leaf_hash(&[number]), |hash| stored.push(hash));
            for index in 0..tree.size {
                let proof = inclusion_proof(tree.size, index, |position| {
                    stored[position.offset_from_leaf(0)]
                })
                .unwrap();
                let proof =
                    InclusionProof { tree_size: tree.size, leaf_index: index, hashes: &proof };
                let holds = |data| proof.proves(leaf_hash(&[data]), tree.root());
                assert!(holds(index as u8) && !holds(99));
            }
        }
    }
}
