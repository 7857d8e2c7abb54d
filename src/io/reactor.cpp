#include "coucx/io/detail/reactor.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "coucx/base/error.hpp"

namespace coucx::detail {
namespace {

using namespace std::chrono_literals;

// How often a loop that is not sleeping looks at its descriptors: with traffic, and while waiting for it.
constexpr clock::duration busy_tend_interval = 50us;
constexpr clock::duration idle_tend_interval = 8us;
constexpr clock::duration long_turn = 4ms;
// The longest that poll() keeps a foreign loop waiting.
constexpr clock::duration poll_slice = 1ms;

// Keeps the thread's loop state alive, since another thread may destroy the event_loop.
struct thread_binding {
  std::shared_ptr<reactor> loop;
  ~thread_binding() { scheduler::bound = nullptr; }
};
thread_local thread_binding binding;

void change_epoll(const descriptor& epoll, int action, int fd, std::uint32_t events, void* tag) {
  epoll_event event{events, {tag}};
  if (::epoll_ctl(epoll.get(), action, fd, &event) != 0) raise_errno("epoll_ctl");
}

// UCX's TCP transport wakes us without pause while it waits for a peer to acknowledge a connection. The peer
// may need this core, or may have stalled.
void give_way(unsigned vain_wakeups) noexcept {
  constexpr unsigned eager_retries = 256;
  if (vain_wakeups <= eager_retries) {
    ::sched_yield();
  } else {
    std::this_thread::sleep_for(100us);
  }
}

}  // namespace

void watcher::watch(reactor& loop, int fd, std::uint32_t events) {
  if (loop.origin_.inherited()) return;
  change_epoll(loop.epoll_, loop_ != nullptr ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, events | EPOLLONESHOT,
               this);
  loop.watchers_.push_back(*this);
  loop_ = &loop;
  fd_ = fd;
}

void watcher::unwatch() noexcept {
  if (!linked()) return;  // Also when the loop's state has gone.
  unlink();
  if (loop_ != nullptr) ::epoll_ctl(std::exchange(loop_, nullptr)->epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
}

class reactor::running_guard {
 public:
  explicit running_guard(reactor& loop) : loop_(loop) {
    if (!loop.owned_by_caller()) loop.bind();
    if (loop.running_) raise(errc::invalid_argument, "running an event loop from inside itself");
    loop.running_ = true;
    loop.dormant_ = false;
    loop.mailbox_.note_awake();
    loop.now_ = clock::now();
  }
  running_guard(const running_guard&) = delete;
  running_guard& operator=(const running_guard&) = delete;
  ~running_guard() {
    loop_.running_ = false;
    if (!loop_.dormant_) loop_.wake();  // Whoever watches the descriptor must call poll() to arm it.
  }

 private:
  reactor& loop_;
};

reactor::reactor(loop_options options)
    : spinner_(options),
      epoll_(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1"),
      doorbell_(make_eventfd()),
      alarm_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create") {
  change_epoll(epoll_, EPOLL_CTL_ADD, doorbell_.get(), EPOLLIN, &doorbell_);
  change_epoll(epoll_, EPOLL_CTL_ADD, alarm_.get(), EPOLLIN, &alarm_);
  raise_eventfd(doorbell_.get());
}

reactor::~reactor() = default;

reactor& reactor::current() {
  if (bound == nullptr) raise(errc::invalid_handle, "waiting on a thread that has no event_loop");
  return static_cast<reactor&>(*bound);
}

void reactor::bind() {
  if (binding.loop && binding.loop.get() != this && binding.loop->owned_by_caller() &&
      binding.loop->running_) {
    raise(errc::invalid_argument, "using an event loop from inside another");
  }
  binding.loop = shared_from_this();
  bound = this;
  owner_.store(&budget_left, std::memory_order_relaxed);
}

void reactor::bind_if_first() {
  if (!binding.loop || binding.loop->mailbox_.closed() || !binding.loop->owned_by_caller()) bind();
}

void reactor::shut_down() noexcept {
  mailbox_.close();
  while (!residents_.empty()) delete &residents_.pop_front();
  while (!services_.empty()) delete &services_.pop_front();
  if (bound == this) {
    bound = nullptr;
    binding.loop.reset();
  }
}

void reactor::adopt(std::unique_ptr<resident> item) noexcept {
  if (!mailbox_.closed()) residents_.push_back(*item.release());
}

void reactor::send(std::unique_ptr<mail> item) {
  if (mailbox_.send(std::move(item))) raise_eventfd(doorbell_.get());
}

void reactor::wake() noexcept {
  dormant_ = false;
  raise_eventfd(doorbell_.get());
}

void reactor::run(const bool& done) {
  const running_guard guard(*this);
  unsigned sleeps_without_work = 0;
  while (!done) {
    if (step()) {
      sleeps_without_work = 0;
      continue;
    }
    if (spinner_.go_on(now_) || !prepare_to_sleep()) continue;
    if (sleeps_without_work++ > 0) give_way(sleeps_without_work);
    dispatch_events(-1);
    mailbox_.note_awake();
    last_tended_ = now_ = clock::now();
  }
  if (has_jobs()) run_turn();  // Sends what the last coroutine left in a batch.
}

void reactor::poll() {
  const running_guard guard(*this);
  dispatch_events(0);
  last_tended_ = now_;
  for (const auto end = now_ + poll_slice; now_ < end;) {
    if (step() || (spinner_.options.mode != progress_mode::spin && spinner_.go_on(now_))) continue;
    dormant_ = spinner_.options.mode != progress_mode::spin && prepare_to_sleep();
    if (dormant_ || spinner_.options.mode == progress_mode::spin) return;
  }
}

// With many sources, a turn polls a few of them in rotation, and the one that was last waited on.
[[gnu::always_inline]] inline bool reactor::poll_sources() noexcept {
  bool traffic = false;
  const auto poll = [&traffic](source& item) {
    if (item.poll()) traffic = item.used_ = true;
  };
  constexpr int per_turn = 3;
  int polled = 0;
  for (source& item : active_) {
    if (polled++ == per_turn) [[unlikely]] {
      while (--polled > 0) active_.push_back(active_.front());
      if (awaited_ != nullptr) poll(*awaited_);
      break;
    }
    poll(item);
  }
  return traffic;
}

std::ptrdiff_t reactor::poll_next_source(const source& except) noexcept {
  source& item = active_.front();
  active_.push_back(item);
  if (&item != &except && item.poll()) item.used_ = true;
  return item.prompt ? 1 : 64;
}

// One turn. Tells whether anything happened.
[[gnu::always_inline]] inline bool reactor::step() {
  bool traffic = poll_sources();
  const bool ran = has_jobs();
  if (ran) run_turn();
  if (mailbox_.has_mail()) [[unlikely]]
    traffic |= mailbox_.deliver();

  // The clock is read after the jobs have run, when their answers are already on the way.
  if (!traffic && !ran && spinner_.spinning() && ++idle_steps_ % 16 != 0) return false;
  const clock::time_point before = std::exchange(now_, clock::now());
  if (ran && now_ - before > long_turn) [[unlikely]]
    catch_up(now_ - before);
  if (traffic) {
    refusals_ = 0;
    spinner_.note_traffic(now_);
  }
  // A job that has just sent something is likely to get an answer.
  if (ran && !active_.empty()) spinner_.begin(now_);
  if (timers_.next_due() <= now_) timers_.expire_until(now_);
  const bool waiting = !ran && spinner_.elapsed(now_) >= idle_tend_interval;
  if (now_ - last_tended_ >= (waiting ? idle_tend_interval : busy_tend_interval)) tend();
  return traffic || ran || has_jobs();
}

// After a coroutine has computed for long, peers may be waiting with more than one poll can serve. They get
// up to a quarter as long before it goes on.
void reactor::catch_up(clock::duration held_for) noexcept {
  constexpr clock::duration longest = 5ms;
  constexpr clock::duration patience = 200us;
  const auto end = now_ + std::min(held_for / 4, longest);
  dispatch_events(0);
  for (auto quiet_at = now_ + 20us; now_ < std::min(end, quiet_at) && !active_.empty();) {
    const bool traffic = poll_sources();
    now_ = clock::now();
    if (traffic) quiet_at = now_ + patience;
  }
}

void reactor::tend() noexcept {
  last_tended_ = now_;
  dispatch_events(0);
  if (now_ - last_swept_ < spinner_.options.spin.get() / 2) return;
  last_swept_ = now_;
  constexpr std::size_t always_polled = 16;
  if (spinner_.options.mode == progress_mode::spin && active_.size() <= always_polled) return;
  // Arming and waking take several system calls, so with many sources each must be quiet for longer.
  arm_quiet_sources(spinner_.options.spin.get() + 4us * static_cast<int>(active_.size()));
}

void reactor::arm_quiet_sources(clock::duration quiet_for) noexcept {
  for (source& item : active_) {
    if (std::exchange(item.used_, false)) item.last_used_ = now_;
    if (now_ - item.last_used_ < quiet_for) continue;
    if (item.arm()) {
      retire(item);
    } else {
      item.last_used_ = now_;
    }
  }
}

bool reactor::prepare_to_sleep() noexcept {
  arm_quiet_sources(clock::duration::min());
  if (has_jobs()) return false;
  auto due = timers_.next_due();
  if (!active_.empty()) {
    // UCX will not arm while a peer's shared-memory queue is full, or ever with a transport that has no
    // events. The peer may need this core; if it has stalled or is idle instead, look less and less often.
    constexpr unsigned eager_retries = 64;
    if (++refusals_ <= eager_retries) {
      if (refusals_ > 1) ::sched_yield();
      return false;
    }
    due = std::min(due, now_ + std::min<clock::duration>(10us * (refusals_ - eager_retries), 1ms));
  }
  if (due < alarm_due_) {
    alarm_due_ = due;
    const auto since_boot = std::max<std::chrono::nanoseconds>(due.time_since_epoch(), 1ns);
    const itimerspec setting{{}, {since_boot / 1s, (since_boot % 1s).count()}};
    ::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
  }
  return mailbox_.allow_sleep();
}

void reactor::dispatch_events(int timeout_ms) noexcept {
  std::array<epoll_event, 256> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), timeout_ms);
  for (int i = 0; i < count; ++i) {
    void* tag = events[static_cast<std::size_t>(i)].data.ptr;
    if (tag == &doorbell_) {
      clear_eventfd(doorbell_.get());
    } else if (tag == &alarm_) {
      clear_eventfd(alarm_.get());
      alarm_due_ = clock::time_point::max();
    } else {
      static_cast<watcher*>(tag)->on_ready();
    }
  }
}

std::vector<std::string> reactor::describe() const {
  std::vector<std::string> lines;
  for (const watcher& each : watchers_) each.describe(lines);
  if (timers_.size() > 0) lines.push_back("timers: " + std::to_string(timers_.size()));
  return lines;
}

}  // namespace coucx::detail
