#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "coucx/base/detail/list.hpp"

namespace coucx::detail {

/// Work sent to a loop from any thread.
struct mail : list_hook<> {
  virtual ~mail() = default;
  virtual void deliver() = 0;
};

template <class Action>
std::unique_ptr<mail> make_mail(Action action) {
  struct letter final : mail {
    explicit letter(Action&& from) : action(std::move(from)) {}
    void deliver() override { action(); }
    Action action;
  };
  return std::make_unique<letter>(std::move(action));
}

/// A loop's mail. Only send() and closed() may be called from other threads.
class alignas(64) mailbox {
 public:
  /// Tells whether the loop is asleep, and must be woken.
  [[nodiscard]] bool send(std::unique_ptr<mail> item);
  [[nodiscard]] bool has_mail() const noexcept {
    return arrived_.load(std::memory_order_relaxed) || !delivering_.empty();
  }
  /// Delivers a bounded amount, and tells whether there was any.
  bool deliver();

  /// False if there is mail. Otherwise the next sender is told to wake the loop, until note_awake().
  [[nodiscard]] bool allow_sleep() noexcept;
  void note_awake() noexcept { asleep_.store(false, std::memory_order_relaxed); }

  /// Drops what there is, and accepts no more.
  void close() noexcept;
  [[nodiscard]] bool closed() const noexcept { return closed_; }

 private:
  void collect() noexcept;

  std::atomic<bool> arrived_ = false;
  std::atomic<bool> asleep_ = false;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  list<mail> incoming_;  // Guarded by mutex_.
  list<mail> delivering_;
};

}  // namespace coucx::detail
