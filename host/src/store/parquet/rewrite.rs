//! Replaces some packs by one that holds just the records that are left of them. It copies values
//! as they are stored, one row group at a time, so it alters none and its memory is bounded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::encoder::Effort;
use super::format::{Facts, Shape};
use super::owner::Deed;
use super::reader::FileReader;
use super::register::{Entry, Pack, Slice};
use super::writer::FileWriter;
use super::{Vault, failpoint};
use crate::database::{Lock, Mode};
use crate::model::{ErrorKind, Layout, RecordId, batch_of};

/// Packs are merged up to this size of their largest file.
const TARGET: u64 = 128 << 20;
const MOST_MERGED: usize = 4096;

/// Unasked, a merge waits until it makes one pack of this many.
const WORTH_MERGING: usize = 8;

/// A quick merge does not encode a row group again that has so many bytes for each column. That
/// also bounds the footer of the merged file, which has an entry for each column of each row group.
const WORTH_SPLICING: i64 = 4 << 10;

/// So many files are opened ahead of the one that is being copied.
const AHEAD: usize = 8;

/// The groups of packs, each in order of age, that would be better off as one.
///
/// Unless `thorough`, a pack is left out while it is larger than all the smaller ones together. So
/// a row is copied only when its file at least doubles, however many small runs there are.
pub fn merges(entries: &[Entry], thorough: bool) -> Vec<Vec<Pack>> {
    let wanted = |entry: &&Entry| entry.state.is_archive() && entry.left > 0 && (thorough || !entry.is_stale());
    let packs = entries.iter().filter(wanted).map(|entry| &entry.pack);
    let mut packs: Vec<&Pack> =
        packs.filter(|pack| pack.size() < TARGET * 3 / 4 || (thorough && pack.is_spliced())).collect();
    if !thorough {
        let mut sizes: Vec<u64> = packs.iter().map(|pack| pack.size()).collect();
        sizes.sort_unstable();
        let mut rest: u64 = sizes.iter().sum();
        while let Some(largest) = sizes.pop_if(|largest| *largest * 2 > rest) {
            rest -= largest;
        }
        packs.retain(|pack| sizes.last().is_some_and(|&largest| pack.size() <= largest));
    }
    let (mut groups, mut size) = (Vec::<Vec<Pack>>::new(), 0);
    for pack in packs {
        size += pack.size();
        match groups.last_mut() {
            Some(group) if size <= TARGET && group.len() < MOST_MERGED => group.push(pack.clone()),
            _ => {
                groups.push(vec![pack.clone()]);
                size = pack.size();
            }
        }
    }
    groups
        .retain(|group| if thorough { group.len() > 1 || group[0].is_spliced() } else { group.len() >= WORTH_MERGING });
    groups
}

impl Vault {
    /// Gives the new pack. It has no files if no record is left, and then none is read.
    pub(super) async fn rewrite(&self, deed: &Deed, layout: &Layout, old: &[Pack], effort: Effort) -> Result<Pack> {
        let names: Vec<&str> = old.iter().map(|pack| pack.name.as_str()).collect();
        // Registered before the slices are read: whoever destroys a record after that also abandons this.
        let mut session = self.database.begin(Mode::Write).await?;
        let mut pack = Pack { name: self.register_pack(&mut *session, deed, layout).await?, ..Pack::default() };
        session.commit().await?;
        let slices = self.register.slices_of_packs(&mut *self.database.begin(Mode::Glance).await?, &names).await?;
        pack.records = slices.iter().map(|slice| slice.share.records).sum();
        let slices: BTreeMap<i64, Slice> = slices.into_iter().map(|slice| (slice.batch, slice)).collect();
        for place in 0..layout.tables.len() {
            pack.files.extend(self.copy(layout, place, old, &slices, &pack.name, effort).await?);
        }
        failpoint::reach("rewritten")?;

        let batches: Vec<i64> = slices.into_keys().collect();
        let mut session = self.database.begin(Mode::Write).await?;
        self.register.retire_if_current(&mut *session, &names).await?;
        self.register.commit_if_staged(&mut *session, &pack).await?;
        self.register.slices_of(&mut *session, &batches, Lock::Wait).await?;
        self.register.move_slices(&mut *session, &batches, &pack.name).await?;
        session.commit().await?;
        failpoint::reach("swapped")?;
        Ok(pack)
    }

    /// Writes one table's file, unless that would be empty.
    async fn copy(
        &self,
        layout: &Layout,
        place: usize,
        old: &[Pack],
        slices: &BTreeMap<i64, Slice>,
        name: &str,
        effort: Effort,
    ) -> Result<Option<Facts>> {
        let wanted: BTreeSet<&str> =
            slices.values().filter(|slice| slice.share.rows[place] > 0).map(|slice| slice.pack.as_str()).collect();
        if wanted.is_empty() {
            return Ok(None);
        }
        let shape = Arc::new(Shape::of(&layout.tables[place]));
        let columns: Vec<usize> = (0..shape.schema.fields().len()).collect();
        let mut writer = FileWriter::create(&self.bucket, layout, place, &shape, name, effort).await?;
        let files =
            old.iter().filter(|pack| wanted.contains(&*pack.name)).filter_map(|pack| Some((pack, pack.file(place)?)));
        let mut left = HashMap::<&str, u64>::new();
        slices.values().for_each(|slice| *left.entry(&slice.pack).or_default() += slice.share.records);
        let open = async |(pack, facts): (&Pack, &Facts)| {
            let whole = left[&*pack.name] == pack.records;
            anyhow::Ok((FileReader::open(&self.bucket, &shape, &pack.name, facts).await?, whole))
        };
        let opening: Vec<_> = files.map(open).collect();
        let mut readers = stream::iter(opening).buffered(AHEAD).boxed();
        while let Some((reader, whole)) = readers.try_next().await? {
            for group in reader.groups_in(&(0..=RecordId::MAX)) {
                let large = reader.group(group).compressed_size() >= WORTH_SPLICING * columns.len() as i64;
                if effort == Effort::Quick && whole && large {
                    writer.splice(&reader, group).await?;
                    continue;
                }
                let stored = reader.native(group, &columns).await?;
                let is_left = |&record: &RecordId| slices.get(&batch_of(record)).is_some_and(|slice| slice.has(record));
                let left = BooleanArray::from(records(&shape, &stored).iter().map(is_left).collect::<Vec<_>>());
                let rows = filter_record_batch(&stored, &left)?;
                if let ids @ [first, ..] = records(&shape, &rows) {
                    let span = *first..=ids[ids.len() - 1];
                    let sizes = rows.columns().iter().map(|column| column.to_data().get_slice_memory_size());
                    let bytes = sizes.sum::<Result<usize, _>>()?;
                    writer.write(rows, span, bytes).await?;
                }
            }
        }
        let facts = writer.finish().await?;
        let expected: u64 = slices.values().map(|slice| slice.share.rows[place]).sum();
        if facts.rows != expected {
            let table = &layout.tables[place].name;
            let message = format!("the files of {table} have {} rows where the catalog has {expected}", facts.rows);
            return Err(ErrorKind::Refused.error(format!("{message}, so they stay as they are: run `rowvault verify`")));
        }
        Ok(Some(facts))
    }
}

fn records<'a>(shape: &Shape, rows: &'a RecordBatch) -> &'a [RecordId] {
    rows.column(shape.record()).as_primitive::<Int64Type>().values()
}
