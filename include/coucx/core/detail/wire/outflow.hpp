#pragma once

#include <memory>

#include "coucx/core/detail/memory/transit_copier.hpp"
#include "coucx/core/detail/wire/transfer.hpp"

namespace coucx::detail {

class outflow_queue;
class sending_link;

/// A long run of bytes that leaves in pieces, for an `inflow` at the peer. Each piece is read only when the
/// transport has room for it, straight into that, so the flow can be stopped or destroyed at any moment.
class outflow : public list_hook<outflow> {
 public:
  outflow() = default;
  outflow(const outflow&) = delete;
  outflow& operator=(const outflow&) = delete;

  /// `flow` is what the peer knows it by, and `size` is not zero. The link must be open. `is_bulk` says that
  /// it is, or belongs to, more than fits the cache.
  void start(outflow_queue& queue, std::uint64_t flow, std::size_t size, bool is_bulk) noexcept;
  /// Unless it has all left, tells the peer `why` not.
  void stop(status why) noexcept;

 protected:
  ~outflow() { stop(errc::cancelled); }

 private:
  friend class outflow_queue;

  /// Runs inside UCX.
  virtual status read(transit_copier& copier, std::size_t position, const mutable_buffer& to) noexcept = 0;
  /// It has all left, or never will. Not called for stop().
  virtual void on_done() noexcept {}

  outflow_queue* queue_ = nullptr;
  std::uint64_t flow_ = 0;
  std::size_t size_ = 0;
  std::size_t position_ = 0;
  std::size_t turn_began_at_ = 0;
  bool past_cache_ = false;
};

/// Sends the outflows of one link, which take turns. At most one piece waits in UCX, so other traffic passes.
class outflow_queue : public list_hook<outflow_queue> {
 public:
  explicit outflow_queue(sending_link& link) noexcept;
  ~outflow_queue();

  /// For the worker, between polls: sends a bounded amount.
  void pump() noexcept;
  /// For the end of the link.
  void end_all() noexcept;

 private:
  friend class outflow;
  class piece;

  /// Has the worker call pump() if there is anything to do.
  void schedule() noexcept;
  void send_piece(outflow& source);
  void on_sent(piece& sent) noexcept;

  sending_link& link_;
  list<outflow, outflow> flows_;
  std::unique_ptr<piece> spare_;
  piece* waiting_ = nullptr;  // It owns itself.
};

}  // namespace coucx::detail
