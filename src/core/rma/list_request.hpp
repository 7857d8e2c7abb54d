#pragma once

#include "core/rma/block_run.hpp"

namespace coucx::detail {

class list_request;

/// Whoever waits for a list_request.
class list_client {
 public:
  virtual void on_served(std::size_t size, status outcome) noexcept = 0;
  /// The peer's loop is not running. Tells whether it takes the runs back, to get them by another path.
  [[nodiscard]] virtual bool take_back(block_runs& runs, std::size_t size) noexcept = 0;

 protected:
  ~list_client() = default;
};

/// The part of a list that one list_frame asks the peer to serve. Once posted it owns itself, and lives until
/// the peer is done with it, even if nobody waits for that any more.
class list_request final : served_call, inflow, outflow, public recycled, public list_hook<list_request> {
 public:
  /// `list_size` is that of the whole list.
  list_request(peer_link& link, bool is_put, std::size_t list_size) noexcept;

  /// `run` must fit room(). `rest` more bytes follow it in a later request.
  void add(block_run run, std::size_t rest);
  [[nodiscard]] std::size_t room() const noexcept { return most_bytes_ - size_; }
  [[nodiscard]] bool is_full() const noexcept {
    return size_ == most_bytes_ || entries_.size() + 2 > most_entries_;
  }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] block_runs& runs() noexcept { return runs_; }
  /// The credit that post() spends.
  [[nodiscard]] std::int64_t cost() const noexcept {
    return list_cost(const_buffer(entries_).size()) + (is_put_ ? message_cost(0) : 0);
  }

  static void post(std::unique_ptr<list_request> request, list_client& client,
                   list<list_request, list_request>& posted);
  /// Lets go of the client and of the local bytes. Of a put, what has left may still take effect.
  void abandon() noexcept;

 private:
  status read(transit_copier& copier, std::size_t position, const mutable_buffer& to) noexcept override;
  status write(std::size_t position, const const_buffer& from) noexcept override;
  void on_end(status outcome) noexcept override { end(outcome); }
  void end(status outcome) noexcept override;
  void rescue() noexcept override;

  peer_link& link_;
  served_calls* calls_ = nullptr;
  list_client* client_ = nullptr;
  const bool is_put_;
  const bool is_bulk_;
  const std::size_t most_bytes_;
  const std::size_t most_entries_;
  std::size_t size_ = 0;
  block_runs runs_;
  piece_cursor<block_run> cursor_;
  std::vector<list_entry, recycling_allocator<list_entry>> entries_;
};

}  // namespace coucx::detail
