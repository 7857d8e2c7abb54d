#pragma once

#include "coucx/core/detail/memory/piece_cursor.hpp"
#include "coucx/core/detail/wire/inflow.hpp"
#include "coucx/core/detail/wire/outflow.hpp"
#include "coucx/coro/task.hpp"

namespace coucx::detail {

class peer_link;

/// A payload that the peer may pull, as often as it likes, for as long as this lives.
///
/// A message above paced_above is still announced by UCX's rendezvous, which gives it its place in the order
/// and ends the send. But its receiver pulls the payload, and then tells UCX to skip it.
class offer final : outflow, public list_hook<offer> {
 public:
  /// Gives its name. `pieces` must outlive it.
  std::uint32_t open(peer_link& link, std::span<const const_buffer> pieces) noexcept;
  /// For a send that is about to start: does that and tells the peer, if the link paces such a message.
  void precede_send(peer_link& link, std::span<const const_buffer> pieces) noexcept;
  /// Runs inside UCX's handler.
  static void on_pull(peer_link& link, const pull_frame& frame) noexcept;

  std::uint64_t tag = 0;  // Its name.

 private:
  status read(transit_copier& copier, std::size_t position, const mutable_buffer& to) noexcept override {
    return pieces_.read(copier, position, to);
  }

  piece_cursor<const_buffer> pieces_;
  std::size_t size_ = 0;
};

/// Fetches one of the peer's offers. Destroying it earlier harms nothing, and leaves the offer open.
class pull : public inflow {
 public:
  /// on_end() may be called before this returns.
  void start(peer_link& link, std::uint32_t offer, std::size_t size,
             std::span<const mutable_buffer> pieces) noexcept;
  virtual ~pull();

 private:
  status write(std::size_t position, const const_buffer& bytes) noexcept final;
  void on_end(status outcome) noexcept override = 0;

  peer_link* link_ = nullptr;
  std::uint32_t offer_ = 0;
  piece_cursor<mutable_buffer> pieces_;
};

/// Cancelling it is harmless.
task<status> pull_into(peer_link& link, std::uint32_t offer, std::size_t size,
                       std::span<const mutable_buffer> pieces);

}  // namespace coucx::detail
