#include "core/rma/list_request.hpp"

namespace coucx::detail {

// Even a short list goes in several parts, so that both sides work at once.
list_request::list_request(peer_link& link, bool is_put, std::size_t list_size) noexcept
    : served_call({}),
      link_(link),
      is_put_(is_put),
      is_bulk_(list_size > paced_above),
      most_bytes_(std::clamp<std::size_t>(list_size / 8, 64 << 10, copy_slice)),
      most_entries_(link.path().segment_payload / sizeof(list_entry)) {}

void list_request::add(block_run run, std::size_t rest) {
  // The target then sees where a run ends, and touches none of one that overruns.
  if (rest != 0) entries_.push_back({run.target->key, run.offset + run.size() + rest, 0});
  entries_.push_back({run.target->key, run.offset, run.size()});
  size_ += run.size();
  runs_.push_back(std::move(run));
}

void list_request::post(std::unique_ptr<list_request> request, list_client& client,
                        list<list_request, list_request>& posted) {
  block entries{const_buffer(request->entries_)};
  list_request& self = *request.release();
  peer_link& link = self.link_;
  posted.push_back(self);
  self.client_ = &client;
  self.cursor_ = piece_cursor<block_run>(self.runs_);
  self.calls_ = self.runs_.front().target->calls;
  self.calls_->add(self);
  link.outgoing(family::rma).spend(self.cost());
  const std::uint64_t flow = link.inflows.new_name() + (self.is_put_ ? 1 : 0);
  link.post_control(list_frame{.is_put = static_cast<std::uint8_t>(self.is_put_),
                               .is_bulk = static_cast<std::uint8_t>(self.is_bulk_),
                               .call = self.id,
                               .flow = flow},
                    std::move(entries));
  self.is_put_ ? self.start(link.outflows, flow, self.size_, self.is_bulk_)
               : link.inflows.open(self, flow, self.size_);
  link.touch();
}

status list_request::read(transit_copier& copier, std::size_t position, const mutable_buffer& to) noexcept {
  return cursor_.read(copier, position, to);
}

status list_request::write(std::size_t position, const const_buffer& from) noexcept {
  calls_->note_peer_is_serving();
  return cursor_.write(*link_.context, position, from);
}

void list_request::abandon() noexcept {
  stop(errc::cancelled);
  client_ = nullptr;
  cursor_ = {};
  runs_.clear();
  list_hook<list_request>::unlink();
  if (!is_put_) list_hook<served_call>::unlink();  // No fence need wait for it.
}

void list_request::rescue() noexcept {
  if (!is_put_ && client_->take_back(runs_, size_)) abandon();
}

void list_request::end(status outcome) noexcept {
  calls_->note_peer_is_serving();
  link_.outgoing(family::rma).repay(static_cast<std::uint64_t>(list_cost(const_buffer(entries_).size())));
  link_.changed.notify_all();
  if (client_ != nullptr) client_->on_served(size_, outcome);
  delete this;
}

}  // namespace coucx::detail
