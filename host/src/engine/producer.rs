//! The producer walks each rule's candidates and queues them as chunks, one rule after the other.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::run::{Run, State};
use super::walk::Walk;
use super::{brakes, rounds};
use crate::model::{Key, Stop, Value};

/// So many records wait, so that consumers have work while the walk crosses a stretch that has no candidates.
const READ_AHEAD: usize = 40_000;
/// Keeps the ledger small when chunks are tiny.
const MOST_WAITING_CHUNKS: usize = 500;
/// The name of the cursor that tells which of a rule's jobs starts the next pass.
const TURN: &str = "(turn)";

pub async fn produce(run: Arc<Run>) -> Result<()> {
    if !brakes::in_time(&run) {
        return Ok(());
    }
    let mut feeds = Vec::new();
    for rule in (0..run.report().rules.len()).filter(|rule| run.is_active(*rule)) {
        feeds.push(Feed::start(&run, rule).await?);
    }

    let mut turns: VecDeque<_> = feeds.iter_mut().collect();
    while let Some(feed) = turns.pop_front() {
        if !run.until(|state| has_room(&run, state)).await {
            break;
        }
        if let Some((job, keys)) = feed.next_chunk(&run).await {
            run.enqueue(job, keys, false).await?;
            turns.push_back(feed);
        }
    }
    let served = run.until(|state| state.queue.is_empty()).await;

    if run.options.once {
        for feed in &feeds {
            feed.save_cursors(&run, served).await?;
        }
    }
    rounds::retry_deferred(&run).await?;
    let more = feeds.iter().any(|feed| run.is_active(feed.rule) && feed.walks.iter().any(|walk| !walk.ended));
    run.stop(if more { Stop::PassLimit } else { Stop::Finished });
    Ok(())
}

pub fn has_room(run: &Run, state: &State) -> bool {
    let (chunks, records) = state.queue.waiting().fold((0, 0), |sum, chunk| (sum.0 + 1, sum.1 + chunk.keys.len()));
    chunks < run.properties.max_consumer_workers || (records < READ_AHEAD && chunks < MOST_WAITING_CHUNKS)
}

/// One rule's supply of chunks.
struct Feed {
    rule: usize,
    name: String,
    walks: Vec<Walk>,
    /// The walk that this pass started with. It moves on, so that no job can use up every pass.
    turn: usize,
    /// Records that this pass may still read.
    allowance: usize,
    ready: VecDeque<(usize, Vec<Key>)>,
}

impl Feed {
    async fn start(run: &Run, rule: usize) -> Result<Self> {
        let name = run.state().report.rules[rule].rule.clone();
        let mut walks = Vec::new();
        for (index, job) in run.jobs.iter().enumerate().filter(|(_, job)| job.rule == rule) {
            walks.push(Walk::new(run, index, cursor(run, &name, &job.job.walk()).await?));
        }
        let turn = if walks.len() > 1 { cursor(run, &name, TURN).await? } else { None };
        let turn = turn.and_then(|key| usize::try_from(key.first()?.as_int()?).ok()?.checked_rem(walks.len()));
        let allowance = run.properties.max_rule_records.max(1);
        Ok(Self { rule, name, walks, turn: turn.unwrap_or(0), allowance, ready: VecDeque::new() })
    }

    /// `None` once the rule has no more for this run.
    async fn next_chunk(&mut self, run: &Run) -> Option<(usize, Vec<Key>)> {
        while run.is_active(self.rule) && !run.halt.is_cancelled() {
            if let Some(chunk) = self.ready.pop_front() {
                return Some(chunk);
            }
            if self.allowance == 0 {
                if run.options.once {
                    break;
                }
                self.allowance = run.properties.max_rule_records.max(1);
                self.turn += 1;
            }
            let count = self.walks.len();
            let next = (0..count).map(|step| (self.turn + step) % count).find(|at| !self.walks[*at].ended)?;
            let walk = &mut self.walks[next];
            match walk.read(run, self.allowance).await {
                Ok(keys) => {
                    self.allowance = self.allowance.saturating_sub(keys.len());
                    self.ready.extend(into_chunks(run, keys).map(|keys| (walk.job, keys)));
                }
                Err(error) => run.stop_rule(self.rule, &error),
            }
        }
        None
    }

    /// The next pass starts behind the last chunk that got its turn, or afresh after a complete walk.
    async fn save_cursors(&self, run: &Run, served: bool) -> Result<()> {
        for walk in &self.walks {
            let complete = served && walk.ended && run.is_active(self.rule);
            let reached = run.state().reached[walk.job].take().map(|(_, key)| key);
            if complete || reached.is_some() {
                let name = run.jobs[walk.job].job.walk();
                run.ledger.set_cursor(&run.id, &self.name, &name, reached.filter(|_| !complete)).await?;
            }
        }
        if self.walks.len() > 1 {
            run.ledger.set_cursor(&run.id, &self.name, TURN, Some(vec![Value::Int(self.turn as i64 + 1)])).await?;
        }
        Ok(())
    }
}

/// A drain always starts from the beginning.
async fn cursor(run: &Run, rule: &str, walk: &str) -> Result<Option<Key>> {
    if run.options.once { run.ledger.cursor(&run.id, rule, walk).await } else { Ok(None) }
}

pub fn into_chunks(run: &Run, keys: Vec<Key>) -> impl Iterator<Item = Vec<Key>> + use<> {
    let (mut keys, size) = (keys.into_iter(), run.properties.chunk_size.max(1));
    std::iter::from_fn(move || Some(keys.by_ref().take(size).collect::<Vec<_>>()).filter(|keys| !keys.is_empty()))
}
