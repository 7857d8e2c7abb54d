#pragma once

#include <memory>

#include "coucx/core/detail/ucx/handles.hpp"
#include "coucx/core/detail/ucx/process_hooks.hpp"
#include "coucx/core/detail/wire/link_table.hpp"
#include "coucx/core/detail/wire/native_tags.hpp"
#include "coucx/core/detail/wire/outflow.hpp"
#include "coucx/core/detail/wire/worker_inbox.hpp"
#include "coucx/core/detail/wire/worker_profile.hpp"

namespace coucx::detail {

/// A UCX worker as the loop polls it, with the links that its traffic goes to.
class polled_worker : public am_origin, public source {
 public:
  bool poll() noexcept final;
  /// Like requester::linger(), but what else has arrived is dealt with only at the next poll, by which time
  /// the answer to this message is on its way.
  template <std::predicate Done>
  [[nodiscard, gnu::always_inline]] bool linger(Done done) noexcept {
    const auto poll = [&] {
      if (!progress()) return false;
      if (!done()) digest();
      return true;
    };
    return loop->linger(*this, poll, done);
  }
  /// Acts on what the last progress call has brought, unless that has been done.
  void digest() noexcept;
  [[nodiscard]] bool undigested() const noexcept { return undigested_; }
  /// Polls until nothing more arrives, within a bound. After `least` polls, that bound is a millisecond.
  void drain(std::size_t least = 1024) noexcept;
  /// Asks UCX to signal its descriptor on the next event. UCS_ERR_BUSY if there has been one already.
  [[nodiscard]] ucs_status_t arm_transports() noexcept;
  /// Hands each link the stream data that UCX holds for it.
  void drain_streams() noexcept;

  /// Stops the worker for good. UCX touches memory only while it is polled, so that frees every buffer,
  /// even those of requests that a dead peer has left hanging.
  virtual void halt(status why) noexcept = 0;
  /// Offers a message from a sender without a link, for which the worker may then make one.
  virtual void meet(const arrival& message) noexcept = 0;
  /// Cancels the receives that were made through the handle.
  void drop_handle() noexcept;
  void abort() noexcept final { halt(errc::aborted); }
  [[nodiscard]] clock::duration cancel_grace() const noexcept final;
  status explain(ucs_status_t code) noexcept final;
  bool keep_registration(region::pin memory, void* request) noexcept final;
  void am_taken(const inbound& message) noexcept final { inbox.note_taken(message); }

  void add(peer_link& link);
  void remove(const peer_link& link) noexcept;
  /// Takes note of `link`'s path. A worker for one peer also takes on its name and state.
  void follow(peer_link& link);

  [[nodiscard]] ucp_worker_h native() const noexcept { return native_.get(); }
  [[nodiscard]] int event_fd() const noexcept { return event_fd_; }
  [[nodiscard]] const link_table& links() const noexcept { return links_; }
  [[nodiscard]] bool one_peer() const noexcept { return links_.one_peer; }
  /// Whether coucx peers send it their tags as active messages, which name their sender.
  [[nodiscard]] bool gets_framed_tags() const noexcept {
    return !one_peer() && !context->options.shared_fate;
  }
  /// The longest that UCX takes.
  [[nodiscard]] std::size_t max_am_header() const noexcept { return max_am_header_; }
  /// Whether a card does the transfers of every link that it has had.
  [[nodiscard]] bool is_all_one_sided() const noexcept { return has_one_sided_ && !has_two_sided_; }
  /// The receives that wait on the worker itself.
  void list_waits(std::vector<std::string_view>& names) const;

  const worker_role role;
  worker_inbox inbox{*this};
  kept_descriptors descriptors;
  tag_inbox tags{*this};
  detail::native_tags native_tags{*this};
  wait_list progressed;
  list<outflow_queue, outflow_queue> ready_outflows;

 protected:
  polled_worker(std::shared_ptr<reactor> driver, std::shared_ptr<context_state> owner,
                const transport_context& transports, worker_role purpose);
  ~polled_worker() override;

  void start_polling() noexcept { poller_ = this; }
  /// Also fails whatever waits on the worker itself.
  void stop_polling() noexcept;

  bool starved_ = false;  // UCX has failed to allocate receive buffers.

 private:
  bool arm() noexcept final;
  void on_ready() noexcept final { touch(); }

  [[gnu::always_inline]] bool progress() noexcept {
    if (undigested_) digest();
    native_tags.keep_room(descriptors);
    const unsigned events = ucp_worker_progress(native());
    if (events == 0) return false;
    native_tags.note_events(events);
    if (ucx_pool_exhausted) [[unlikely]]
      starve();
    return undigested_ = true;
  }
  bool take_in() noexcept;
  void starve() noexcept;
  void run_out_of_memory() noexcept final;

  // Each of these four must outlive those after it.
  std::shared_ptr<reactor> driver_;
  std::shared_ptr<context_state> owner_;
  orphans orphans_;
  worker_handle native_;

  link_table links_;
  std::size_t max_am_header_ = 0;
  int event_fd_ = -1;  // There is none if a transport has no events.
  bool undigested_ = false;
  bool has_one_sided_ = false;
  bool has_two_sided_ = false;
};

}  // namespace coucx::detail
