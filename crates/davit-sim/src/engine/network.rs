//! The way between a `kube::Client` and the server: latency, and the faults of calls.
//!
//! There is one API server. No write lands more than 20 s after it was sent, and no watch cache stays stale while its
//! watches end on time.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::{
    engine::{
        check::Observation,
        faults::Fault,
        processes::Signal,
        rules::Strike,
        state::{Actor, State, World},
        watch::Watch,
    },
    server::{Call, Kind, Refusal, Reply, Verb},
};

/// The body of a response.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// No request is on its way for longer. Promises are judged with this in mind.
pub const FLIGHT_MAX: Duration = Duration::from_secs(20);

const HTTP_DATE: DateTimePrinter = DateTimePrinter::new();

/// A real client whose requests go to the in-memory server. Only davit's meet faults.
pub fn client_for(world: &World, actor: Actor) -> kube::Client {
    let world = world.clone();
    kube::Client::new(tower::service_fn(move |request| send(&world, actor, request)), "davit")
}

/// What becomes of one call. It is settled at sending, and goes on if the caller gives up.
struct CallPlan {
    outbound: Duration,
    inbound: Duration,
    arrival: Arrival,
    /// What the caller gets in place of the reply.
    lost_reply: Option<LostReply>,
    /// The number of a script's rule that holds the call back.
    held_by: Option<usize>,
}

enum Arrival {
    Served,
    Overtaken,
    ThenCrash,
    Refused(Reply),
    Never,
}

#[derive(Clone, Copy, Debug)]
enum LostReply {
    Reset,
    GatewayTimeout,
    Silence,
}

fn send(
    world: &World,
    actor: Actor,
    request: Request<kube::client::Body>,
) -> impl Future<Output = io::Result<Response<Body>>> + use<> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().now_or_never().and_then(Result::ok).unwrap_or_default();
    let (answer, answered) = oneshot::channel();
    let mut state = world.lock();
    state.trace.mix_in((actor, head.uri.path(), head.uri.query(), &body));
    let call = Call::parse(&head, &body).map(Arc::new);
    match &call {
        Ok(call) => {
            let plan = plan_call(&mut state, actor, call);
            world.spawn(carry(world.clone(), actor, call.clone(), plan, answer));
        }
        Err(refusal) => state.abort("simulator", refusal.message.clone()),
    }
    let world = world.clone();
    async move {
        let (Ok(call), Ok(reply)) = (call, answered.await) else {
            return std::future::pending().await;
        };
        let (reply, date): (Reply, Timestamp) = reply?;
        if let Actor::Davit(process) = actor {
            world.lock().observe(&Observation::Answered { process, call: &call, reply: &reply });
        }
        let is_json = reply.body.first().is_none_or(|first| *first == b'{');
        let mut response = Response::builder()
            .status(reply.code)
            .header(header::DATE, HTTP_DATE.timestamp_to_rfc9110_string(&date).map_err(io::Error::other)?)
            .header(header::CONTENT_TYPE, if is_json { "application/json" } else { "text/plain" });
        if let Some(seconds) = reply.retry_after {
            response = response.header(header::RETRY_AFTER, seconds);
        }
        let body = match reply.watch_began {
            Some(began) => Watch::open(world, actor, call, began).into_body(),
            None => Full::new(reply.body).map_err(|never| match never {}).boxed_unsync(),
        };
        response.body(body).map_err(io::Error::other)
    }
}

async fn carry(
    world: World,
    actor: Actor,
    call: Arc<Call>,
    mut plan: CallPlan,
    answer: oneshot::Sender<io::Result<(Reply, Timestamp)>>,
) {
    let sent_at = world.now();
    sleep(plan.outbound).await;
    if let Some(rule) = plan.held_by {
        while world.lock().rules[rule].strikes_left > 0 {
            world.changed(call.kind).await;
        }
        if answer.is_closed() {
            return;
        }
    }
    let restore = world.lock().restart.filter(|restart| restart.is_restore);
    if matches!(actor, Actor::Davit(_)) && restore.is_some_and(|restore| sent_at <= restore.began) {
        (plan.arrival, plan.lost_reply) = (Arrival::Never, Some(LostReply::Reset));
    }
    let reply = arrive(&mut world.lock(), actor, &call, plan.arrival, answer.is_closed());
    let date = world.now();
    if !plan.inbound.is_zero() {
        sleep(plan.inbound).await;
    }
    let outcome = match (reply, plan.lost_reply) {
        (_, Some(LostReply::Reset)) => Err(io::ErrorKind::ConnectionReset.into()),
        (_, Some(LostReply::GatewayTimeout)) => Ok(Refusal::new(504, "Timeout", "timed out").into()),
        (_, Some(LostReply::Silence)) | (None, None) => return,
        (Some(reply), None) => Ok(reply),
    };
    // The caller may have given up or crashed.
    let _ = answer.send(outcome.map(|reply| (reply, date)));
}

fn arrive(state: &mut State, actor: Actor, call: &Call, arrival: Arrival, abandoned: bool) -> Option<Reply> {
    let is_subject = matches!(actor, Actor::Davit(_)) && !matches!(arrival, Arrival::Never);
    let intercepted = if is_subject { state.lasting.intercept(state.store(), call) } else { None };
    if let (Arrival::ThenCrash, Actor::Davit(process)) = (&arrival, actor) {
        state.signal(process, Signal::Crash);
    }
    match intercepted.map_or(arrival, Arrival::Refused) {
        Arrival::Never => return None,
        Arrival::Refused(reply) => {
            state.trace.say(actor, format_args!("{call}: {}", reply.code));
            state.observe(&Observation::Arrived { actor, call, reply: &reply, changes: &[], abandoned });
            return Some(reply);
        }
        Arrival::Overtaken => {
            let touched = state.server.store.revision().to_string();
            state.edit("bystander", call.kind, &call.key, |object| {
                object["metadata"]["annotations"]["example.com/touched"] = touched.into();
            });
        }
        Arrival::ThenCrash | Arrival::Served => {}
    }
    Some(state.serve(actor, call, abandoned))
}

fn plan_call(state: &mut State, actor: Actor, call: &Call) -> CallPlan {
    let mut plan = CallPlan {
        outbound: state.millis(1..=12),
        inbound: Duration::ZERO,
        arrival: Arrival::Served,
        lost_reply: None,
        held_by: None,
    };
    let downtime =
        state.restart.and_then(|restart| Duration::try_from(state.now().duration_until(restart.ends)).ok());
    // The others are taken to try again until it is back.
    let Actor::Davit(process) = actor else {
        return CallPlan { outbound: plan.outbound + downtime.unwrap_or_default(), ..plan };
    };
    plan.inbound = state.millis(0..=12);
    if state.processes[process].is_alive() {
        state.observe(&Observation::Sent { process, call });
        if call.is_write() {
            strike_process(state, process, call, &mut plan);
        }
    }
    if state.strikes(Fault::Partition, actor, call) {
        let length = state.millis(2_000..=30_000);
        state.processes[process].cut_off_until = Instant::now() + length;
        state.extend_faults_by(length);
    }
    if !state.processes[process].is_reachable() {
        plan.arrival = Arrival::Never;
    } else if downtime.is_some() {
        (plan.arrival, plan.lost_reply) = (Arrival::Never, Some(LostReply::Reset));
    } else if matches!(plan.arrival, Arrival::Served) {
        strike_call(state, actor, call, &mut plan);
        strike_by_rule(state, process, call, &mut plan);
    }
    plan
}

fn strike_by_rule(state: &mut State, process: usize, call: &Call, plan: &mut CallPlan) {
    let Some((rule, strike)) = state.apply_rules(process, call) else { return };
    match strike {
        Strike::Fail(403) => plan.arrival = Arrival::Refused(Refusal::forbidden(call.kind).into()),
        Strike::Fail(code) => {
            plan.arrival =
                Arrival::Refused(Refusal::new(code, "InternalError", "etcdserver: leader changed").into())
        }
        Strike::Lose => (plan.arrival, plan.lost_reply) = (Arrival::Never, Some(LostReply::Reset)),
        Strike::LoseReply => plan.lost_reply = Some(LostReply::Reset),
        Strike::Delay(seconds) => plan.outbound = Duration::from_secs(seconds).min(FLIGHT_MAX),
        Strike::Hold => plan.held_by = Some(rule),
        Strike::Pass | Strike::Stall | Strike::Freeze => {}
    }
}

fn strike_process(state: &mut State, process: usize, call: &Call, plan: &mut CallPlan) {
    let actor = Actor::Davit(process);
    let scripted = state.scripted_crash(actor, call);
    if scripted == Some(Fault::CrashBeforeWrite) || state.strikes(Fault::CrashBeforeWrite, actor, call) {
        state.signal(process, Signal::Crash);
    } else if scripted.is_some() || state.strikes(Fault::CrashAfterWrite, actor, call) {
        // A crash does not get a write past admission.
        if state.settings.admission_refuses(call).is_none() {
            plan.arrival = Arrival::ThenCrash;
        }
    } else if state.strikes(Fault::Pause, actor, call) {
        let length = state.millis(500..=60_000);
        state.signal(process, Signal::Pause(length));
        state.extend_faults_by(length);
    } else if state.strikes(Fault::Terminate, actor, call) {
        state.signal(process, Signal::Terminate);
    }
}

fn strike_call(state: &mut State, actor: Actor, call: &Call, plan: &mut CallPlan) {
    let strikes = |state: &mut State, fault| state.strikes(fault, actor, call);
    let any_lost_reply = |state: &mut State| {
        Some(state.pick(&[LostReply::Reset, LostReply::GatewayTimeout, LostReply::Silence]))
    };
    let refused = |refusal: Refusal| Arrival::Refused(refusal.into());
    let pdb = pdb_charged(state, call);
    let is_patch = matches!(call.verb, Verb::MergePatch | Verb::StrategicPatch);
    let can_expire = call.verb == Verb::Watch || call.query.continue_token.is_some();

    if let Some(refusal) = state.settings.admission_refuses(call) {
        plan.arrival = refused(refusal);
    } else if strikes(state, Fault::FlowControl) {
        plan.arrival = Arrival::Refused(Reply::flow_control(state.rng.u64(1..=4)));
    } else if strikes(state, Fault::ServerError) {
        let (code, reason) = state.pick(&[(500, "InternalError"), (503, "ServiceUnavailable")]);
        plan.arrival = refused(Refusal::new(code, reason, "etcdserver: leader changed"));
    } else if strikes(state, Fault::Forbidden) {
        plan.arrival = refused(Refusal::forbidden(call.kind));
    } else if strikes(state, Fault::RequestLost) {
        (plan.arrival, plan.lost_reply) = (Arrival::Never, any_lost_reply(state));
    } else if can_expire && strikes(state, Fault::WatchExpires) {
        plan.arrival = refused(Refusal::expired());
    } else if is_patch && strikes(state, Fault::Conflict) {
        plan.arrival = Arrival::Overtaken;
    } else if let Some(pdb) = &pdb
        && strikes(state, Fault::Conflict)
    {
        // The server's own write to the PDB lost every retry. The pod is still there.
        plan.arrival = refused(Refusal::conflict(Kind::Pdb, pdb));
    } else if let Some(pdb) = &pdb
        && strikes(state, Fault::PdbLags)
    {
        plan.arrival = refused(Refusal::by_pdb(pdb, true));
    } else if strikes(state, Fault::ReplyLost) {
        plan.lost_reply = any_lost_reply(state);
    } else if call.is_write() && strikes(state, Fault::LateWrite) {
        plan.outbound = state.millis(5_000..=FLIGHT_MAX.as_millis() as u64);
        state.extend_faults_by(plan.outbound);
    } else if strikes(state, Fault::SlowCall) {
        (plan.outbound, plan.inbound) = (state.millis(1..=3_000), state.millis(1..=3_000));
    }
}

/// The name of the PDB that an eviction would be put to.
fn pdb_charged(state: &State, call: &Call) -> Option<String> {
    let store = &state.server.store;
    if call.verb != Verb::Evict {
        return None;
    }
    let pod = store.get(Kind::Pod, &call.key)?;
    let pdb = store.all(Kind::Pdb).find(|pdb| pdb.selects(pod))?;
    if pod.phase() == "Running" && !pod.is_terminating() { Some(pdb.name().to_owned()) } else { None }
}
