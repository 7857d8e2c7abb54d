#pragma once

#include <functional>
#include <memory>

#include "coucx/coro/task.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx::detail {

/// Runs `work` on one of a bounded number of threads that may block. It must not throw.
void send_to_pool(std::unique_ptr<mail> work);

/// The waiting side of work that runs on another thread.
class remote_job {
  struct shared;

 public:
  /// The working side. Dropping it reports the end of the work.
  class ticket {
   public:
    explicit ticket(std::shared_ptr<shared> state) : state_(std::move(state)) {}
    ticket(ticket&&) noexcept = default;
    ~ticket();
    /// False if the waiter has given up, and the work must be skipped.
    [[nodiscard]] bool begin();

   private:
    std::shared_ptr<shared> state_;
  };

  /// `interrupt` asks work that has begun to end early. Without one, such work is abandoned instead of
  /// awaited, and so must refer to nothing of the waiter's.
  explicit remote_job(std::function<void()> interrupt = {});
  remote_job(const remote_job&) = delete;
  remote_job& operator=(const remote_job&) = delete;
  ~remote_job();

  [[nodiscard]] ticket make_ticket() { return ticket(state_); }
  /// Throws errc::cancelled if the work was skipped or abandoned.
  task<> wait();

 private:
  /// Tells whether the work is still to be awaited.
  bool give_up();

  std::shared_ptr<shared> state_;
  std::function<void()> interrupt_;
};

}  // namespace coucx::detail
