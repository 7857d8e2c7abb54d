#pragma once

#include <memory>

#include "coucx/core/endpoint.hpp"

namespace coucx {

/// This process's place in a job that `mpirun` or `srun --mpi=pmix` started. Link `coucx::pmix`.
///
/// The job has one context, with shared fate, and one worker, so ranks on one host use shared memory.
/// Tags are received through worker(). If a rank dies, the launcher ends the others.
/// @ingroup interop
class pmix_job {
 public:
  /// Joins the job, and waits for every rank to. Fails with errc::no_launcher outside one.
  /// `options.shared_fate` is set whatever it says.
  static task<pmix_job> join(event_loop& loop, context_options options = {});

  /// Leaves the source empty.
  pmix_job(pmix_job&& other) noexcept;
  /// Leaves the source empty.
  pmix_job& operator=(pmix_job&& other) noexcept;
  /// Leaves PMIx. Await leave() first, or other ranks may lose messages.
  ~pmix_job();

  /// This process's number, from 0.
  [[nodiscard]] unsigned rank() const;
  /// The number of ranks.
  [[nodiscard]] unsigned size() const;
  /// The job's context, for registering memory.
  [[nodiscard]] coucx::context& context();
  /// The job's worker.
  [[nodiscard]] coucx::worker& worker();

  /// The endpoint to `rank`, made on first use. That rank need not do the same.
  [[nodiscard]] endpoint& peer(unsigned rank);

  /// Waits for every rank to get here, while the loop keeps running. After cancelling it, do not use another.
  task<> barrier();
  /// Closes every endpoint, and waits for the other ranks to have done so.
  task<> leave();

 private:
  struct state;
  explicit pmix_job(std::unique_ptr<state> joined) noexcept;
  [[nodiscard]] state& joined() const;

  std::unique_ptr<state> state_;
};

}  // namespace coucx
