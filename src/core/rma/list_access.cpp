#include "core/rma/kernel_path.hpp"
#include "core/rma/list_request.hpp"
#include "core/rma/native_path.hpp"
#include "core/rma/run_reader.hpp"
#include "coucx/coro/adapters.hpp"
#include "coucx/coro/operation.hpp"
#include "coucx/coro/task_group.hpp"

namespace coucx::detail {
namespace {

/// How much of a list the peer may have to serve at once, and a card to do.
constexpr std::size_t list_window = 8 << 20;
constexpr std::size_t native_window = 4096;
/// Over RDMA, blocks of up to this size are packed for the owner's loop, if a list has that many of them.
constexpr std::size_t packed_size = 1024;
constexpr std::size_t least_packed = 32;

/// One list on its way. It deals each run to a path, and keeps a bounded window of them in flight.
class list_access final : list_client {
 public:
  list_access(peer_link& link, block_source& blocks, access_request::type kind) noexcept
      : link_(link), reader_(link, blocks, kind), kind_(kind) {}
  list_access(const list_access&) = delete;
  list_access& operator=(const list_access&) = delete;
  ~list_access() {
    while (!posted_.empty()) posted_.front().abandon();
    link_.changed.notify_all();
  }

  task<status> run(list_report& report) {
    link_.accesses.begin(entry_);
    note(co_await status_of(checkpoint()));
    reader_.rewind();
    while (fault_.ok() && !survey()) note(co_await status_of(yield()));
    if (reader_.fault().failed() && link_.state().ok()) report.bad_block = reader_.count();
    note(reader_.fault());
    note(link_.state());
    report.size = size_;
    reader_.rewind();

    while (fault_.ok()) {
      const obstacle met = advance();
      if (met != obstacle::credit) first_in_line_ = {};
      if (met == obstacle::none) break;
      note(co_await wait_out(met));
    }
    if (has_used_native_) note(co_await end_native());
    co_return fault_;
  }

 private:
  enum class route : std::uint8_t { mapped, kernel, served, native };
  enum class obstacle : std::uint8_t { none, turn_is_over, window, credit, doubt };

  [[nodiscard]] bool is_put() const noexcept { return kind_ == access_request::type::put; }
  void note(status outcome) noexcept {
    if (fault_.ok()) fault_ = outcome;
  }

  /// Checks and measures blocks, and tells whether that has been all of them.
  bool survey() {
    for (listed_block block; budget_left > 0; --budget_left) {
      if (!reader_.next_block(block)) return true;
      size_ += block.local.size();
      small_blocks_ += block.local.size() <= packed_size ? 1 : 0;
    }
    return false;
  }

  /// `alone` rules the owner's loop out, if that can be done.
  [[nodiscard]] route route_of(const remote_region& target, const mutable_buffer& run,
                               bool alone) const noexcept {
    if (target.mapping) return route::mapped;
    const bool is_host = run.on_host() && target.bounds.type == memory_type::host;
    if (target.path == rma_path::native && !(target.between_devices && run.on_host())) {
      if (!target.can_be_served || !is_host) return route::native;
      // Without a card, UCX would only send a message for each block.
      const bool is_packed = run.size() <= packed_size && small_blocks_ >= least_packed && !alone;
      if (link_.path().one_sided) return is_packed ? route::served : route::native;
    }
    // The owner and we together are faster than the kernel.
    return alone && kernel_can_read(target, run) ? route::kernel : route::served;
  }

  /// Does all that it can without waiting.
  obstacle advance() {
    for (note(link_.state()); fault_.ok(); note(link_.state())) {
      if (budget_left <= 0) return obstacle::turn_is_over;
      if (draft_ && is_draft_closed_) {
        if (const obstacle met = post_draft(); met != obstacle::none) return met;
      } else if (reader_.run().size != 0 || next_run()) {
        if (const obstacle met = move_some(); met != obstacle::none) return met;
      } else if (!to_read_.empty()) {
        read_gathered();
      } else if (draft_) {
        is_draft_closed_ = true;
      } else {
        return posted_.empty() && native_in_flight_ == 0 ? obstacle::none : obstacle::window;
      }
    }
    return obstacle::none;
  }

  bool next_run() {
    if (again_.empty()) {
      const bool has_more = reader_.next_run();
      note(reader_.fault());
      return has_more || fault_.failed();
    }
    reader_.redo(again_.back());
    again_.pop_back();
    return true;
  }

  obstacle move_some() {
    pinned_run& run = reader_.run();
    if (run.size == 0 || fault_.failed()) return obstacle::none;
    switch (route_of(*run.target, run.front(run.size), !is_put() && run.target->calls->peer_is_busy())) {
      case route::mapped:
        copy_mapped();
        break;
      case route::kernel:
        size_to_read_ += to_read_.emplace_back(run.take(copy_slice - size_to_read_)).size();
        if (size_to_read_ == copy_slice || to_read_.size() == most_runs_in_one_read) read_gathered();
        break;
      case route::served: {
        if (!draft_) draft_ = std::make_unique<list_request>(link_, is_put(), size_);
        block_run part = run.take(draft_->room());
        draft_->add(std::move(part), run.size);
        is_draft_closed_ = draft_->is_full();
        break;
      }
      case route::native:
        if (native_in_flight_ >= native_window) return obstacle::window;
        if (is_in_doubt(*run.target)) return obstacle::doubt;
        has_used_native_ = true;
        natives_.spawn(move_natively(run.take(run.size)));
    }
    return obstacle::none;
  }

  /// Goes on for as long as the runs are mapped, and the turn lasts.
  [[gnu::flatten]] void copy_mapped() {
    do {
      pinned_run& run = reader_.run();
      reader_.prefetch_mapped();
      const mutable_buffer slice = run.front(copy_slice);
      std::uint64_t unused = 0;
      note(access_mapped(*run.target, {.kind = kind_, .offset = run.offset}, slice, slice, unused));
      run.skip(slice.size());
      budget_left -= static_cast<std::ptrdiff_t>(slice.size() / 128);
    } while (budget_left > 0 && fault_.ok() && reader_.run().size == 0 && reader_.next_run() &&
             reader_.run().size != 0 && reader_.run().target->mapping);
    note(reader_.fault());
  }

  void read_gathered() {
    const auto outcome = read_through_kernel(to_read_);
    if (outcome) note(*outcome);
    if (!outcome) again_.insert(again_.end(), to_read_.begin(), to_read_.end());
    budget_left -=
        static_cast<std::ptrdiff_t>((std::exchange(size_to_read_, 0) / 128) + (8 * to_read_.size()));
    to_read_.clear();
  }

  obstacle post_draft() {
    served_calls& calls = *draft_->runs().front().target->calls;
    const bool has_another_way =
        !is_put() && route_of(*draft_->runs().front().target, draft_->runs().front(), true) != route::served;
    if (has_another_way && calls.peer_is_busy() && take_back(draft_->runs(), 0)) {
      draft_.reset();
      return obstacle::none;
    }
    if (served_in_flight_ >= list_window) return obstacle::window;
    if (!link_.outgoing(family::rma).affords(draft_->cost())) return obstacle::credit;
    served_in_flight_ += draft_->size();
    list_request::post(std::move(draft_), *this, posted_);
    if (has_another_way) calls.watch_for_silence();
    return obstacle::none;
  }

  void on_served(std::size_t size, status outcome) noexcept override {
    served_in_flight_ -= size;
    note(outcome);
    changed_.notify_all();
  }

  bool take_back(block_runs& runs, std::size_t size) noexcept override {
    if (std::ranges::any_of(runs, [this](const block_run& each) {
          return route_of(*each.target, each, true) == route::served;
        }))
      return false;
    if (!link_.or_fail([&] { again_.insert(again_.end(), runs.begin(), runs.end()); })) return false;
    on_served(size, {});

    return true;
  }

  task<> move_natively(block_run run) {
    ++native_in_flight_;
    std::uint64_t unused = 0;
    const mutable_buffer into = is_put() ? mutable_buffer() : mutable_buffer(run);
    const const_buffer from = is_put() ? const_buffer(run) : const_buffer();
    const access_request what{.kind = kind_, .offset = run.offset, .size = run.size()};
    try {
      note(co_await access_natively(run.target, what, from, into, unused, true));
    } catch (const std::bad_alloc&) {
      note(errc::no_resources);
    }
    if (--native_in_flight_ % (native_window / 2) == 0 || fault_.failed()) changed_.notify_all();
  }

  /// Waits until the card has let go of every buffer, and puts have taken effect.
  task<status> end_native() {
    natives_.cancel();
    co_await shielded(natives_.join());
    if (fault_.failed() || !is_put()) co_return {};
    auto flush = ucp_call<transfer::memory::none>(
        &link_, "put", {},
        [this](const ucp_request_param_t& param) { return ucp_ep_flush_nbx(link_.native(), &param); });
    co_return co_await status_of(flush);
  }

  task<status> wait_out(obstacle met) {
    if (met == obstacle::doubt) co_return co_await settle_doubt(*reader_.run().target);
    if (met == obstacle::turn_is_over) co_return co_await status_of(yield());
    if (met == obstacle::window) co_return co_await status_of(changed_.wait("remote access"));
    if (first_in_line_) co_return co_await status_of(link_.outgoing(family::rma).wait());
    auto joining = link_.accesses.line_for_credit.acquire();
    const status joined = co_await status_of(joining);
    if (joined.ok()) first_in_line_ = joining.await_resume();
    co_return joined;
  }

  peer_link& link_;
  run_reader reader_;
  const access_request::type kind_;
  long_accesses::entry entry_;
  status fault_;
  wait_list changed_;
  std::size_t size_ = 0;
  std::size_t small_blocks_ = 0;

  block_runs again_;  // Those that need another path than they were given.

  block_runs to_read_;  // Through the kernel.
  std::size_t size_to_read_ = 0;

  std::unique_ptr<list_request> draft_;
  bool is_draft_closed_ = false;
  list<list_request, list_request> posted_;
  std::size_t served_in_flight_ = 0;
  semaphore::permit first_in_line_;

  bool has_used_native_ = false;
  std::size_t native_in_flight_ = 0;
  task_group natives_;
};

}  // namespace

task<status> access_list(peer_link& link, block_source& blocks, access_request::type kind,
                         list_report& report) {
  list_access access(link, blocks, kind);
  co_return co_await access.run(report);
}

}  // namespace coucx::detail
