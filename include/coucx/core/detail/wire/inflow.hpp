#pragma once

#include "coucx/core/detail/wire/control.hpp"
#include "coucx/core/detail/wire/tag_buckets.hpp"

namespace coucx::detail {

/// Where the pieces of one of the peer's outflows go. They are copied there inside UCX's handler, so they
/// take no memory and need no credit. It may be destroyed at any moment; later pieces are then dropped.
class inflow : public list_hook<inflow>, public list_hook<> {
 public:
  inflow() = default;
  inflow(const inflow&) = delete;
  inflow& operator=(const inflow&) = delete;

  [[nodiscard]] bool is_open() const noexcept { return list_hook<inflow>::linked(); }

  std::uint64_t tag = 0;  // The flow's name.

 protected:
  ~inflow() = default;

 private:
  friend class inflow_table;

  virtual status write(std::size_t position, const const_buffer& bytes) noexcept = 0;
  /// It is no longer open by then.
  virtual void on_end(status outcome) noexcept = 0;

  std::size_t size_ = 0;
  std::size_t position_ = 0;
};

/// The open inflows of one link.
class inflow_table {
 public:
  /// A name for a flow towards us, which is even. One more names a flow of ours that the peer did not ask
  /// for.
  [[nodiscard]] std::uint64_t new_name() noexcept { return last_name_ += 2; }
  void open(inflow& added, std::uint64_t name, std::size_t size) noexcept;
  /// Runs inside UCX's handler. False if the peer has broken the protocol.
  [[nodiscard]] bool on_piece(const piece_frame& frame, const_buffer payload) noexcept;
  void end_all(status why) noexcept {
    while (!all_.empty()) end(all_.front(), why);
  }
  [[nodiscard]] std::size_t size() const noexcept { return all_.size(); }

 private:
  static void end(inflow& ended, status outcome) noexcept;

  tag_buckets<inflow> by_name_;
  list<inflow> all_;
  std::uint64_t last_name_ = 0;
};

}  // namespace coucx::detail
