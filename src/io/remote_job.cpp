#include "coucx/io/detail/remote_job.hpp"

#include <condition_variable>
#include <thread>

#include "coucx/coro/adapters.hpp"
#include "coucx/coro/event.hpp"

namespace coucx::detail {
namespace {

class thread_pool {
 public:
  void send(std::unique_ptr<mail> work) {
    const std::lock_guard lock(mutex_);
    if (queued_ >= idle_ && threads_ < max_threads) {
      std::thread([this] { serve(); }).detach();
      ++threads_;
    }
    queue_.push_back(*work.release());
    ++queued_;
    arrived_.notify_one();
  }

  const fork_mark origin;

 private:
  static constexpr unsigned max_threads = 64;

  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      ++idle_;
      const bool has_work = arrived_.wait_for(lock, std::chrono::seconds(1), [this] { return queued_ > 0; });
      --idle_;
      if (!has_work) break;
      std::unique_ptr<mail> work(&queue_.pop_front());
      --queued_;
      lock.unlock();
      work->deliver();
      work.reset();
      lock.lock();
    }
    --threads_;
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  list<mail> queue_;
  unsigned queued_ = 0;
  unsigned idle_ = 0;
  unsigned threads_ = 0;
};

}  // namespace

void send_to_pool(std::unique_ptr<mail> work) {
  // Never destroyed: a name lookup may still be running when the process exits.
  static std::atomic<thread_pool*> pool = new thread_pool;
  if (pool.load()->origin.inherited()) pool = new thread_pool;  // The parent's threads are not ours.
  pool.load()->send(std::move(work));
}

struct remote_job::shared {
  enum class stage { queued, skipped, running, ended };

  std::mutex mutex;
  std::condition_variable ended;
  stage now = stage::queued;
  // Weak, because the loop's mail holds this state.
  std::weak_ptr<reactor> home = reactor::current().weak_from_this();
  event done;  // Used only on the home thread.
};

remote_job::ticket::~ticket() {
  if (!state_) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->now = state_->now == shared::stage::running ? shared::stage::ended : shared::stage::skipped;
    state_->ended.notify_all();
  }
  if (const auto home = state_->home.lock()) {
    home->send(make_mail([state = std::move(state_)] { state->done.set(); }));
  }
}

bool remote_job::ticket::begin() {
  const std::lock_guard lock(state_->mutex);
  if (state_->now != shared::stage::queued) return false;
  state_->now = shared::stage::running;
  return true;
}

remote_job::remote_job(std::function<void()> interrupt)
    : state_(std::make_shared<shared>()), interrupt_(std::move(interrupt)) {}

remote_job::~remote_job() {
  if (!give_up()) return;
  std::unique_lock lock(state_->mutex);
  state_->ended.wait(lock, [this] { return state_->now == shared::stage::ended; });
}

bool remote_job::give_up() {
  {
    const std::lock_guard lock(state_->mutex);
    if (state_->now == shared::stage::queued) state_->now = shared::stage::skipped;
    if (state_->now != shared::stage::running || !interrupt_) return false;
  }
  interrupt_();
  return true;
}

task<> remote_job::wait() {
  const auto waited = co_await as_result(state_->done.wait());
  if (!waited && give_up()) co_await shielded(state_->done.wait());
  const std::lock_guard lock(state_->mutex);
  if (state_->now != shared::stage::ended) raise(errc::cancelled, "work on another thread");
}

}  // namespace coucx::detail
