#pragma once

#include "coucx/base/detail/list.hpp"
#include "coucx/core/detail/wire/credit.hpp"
#include "coucx/coro/detail/scheduler.hpp"

namespace coucx::detail {

/// Keeps what all the flows of a connection have unread at the peer within its receive_limit.
///
/// Each flow has a small share to itself, so that those that nobody reads cannot stop it. The rest goes to
/// whichever asks first. The sender keeps the accounts, so an idle flow ties nothing up.
class send_budget {
 public:
  /// One flow's part.
  class account : public list_hook<account> {
   public:
    /// The budget may have more for it now.
    virtual void on_relief() noexcept = 0;

    const bool is_channel;
    std::int64_t held = 0;  // Unread at the peer, or drawn and not yet spent.

   protected:
    explicit account(bool for_channel) noexcept : is_channel(for_channel) {}
    ~account() = default;
  };

  /// `ask_peer` has the peer return the credit that it is saving up.
  explicit send_budget(job& ask_peer) noexcept : ask_peer_(ask_peer) {}

  void add(account& opened) noexcept { accounts_.push_back(opened); }
  void set_limit(std::uint64_t receive_limit) noexcept;

  /// What `owner` can have whatever the others hold. For all but channels, that pays for any message.
  [[nodiscard]] std::int64_t share_of(const account& owner) const noexcept { return share(owner.is_channel); }
  /// How much more it can have now.
  [[nodiscard]] std::int64_t available_to(const account& owner) const noexcept;

  /// A flow is waiting for more than that.
  void note_shortage(bool tell_peer) noexcept;
  /// A flow holds less than it did.
  void note_relief() noexcept {
    if (is_short_) [[unlikely]]
      relieve();
  }

 private:
  [[nodiscard]] std::int64_t share(bool for_channel) const noexcept;
  void relieve() noexcept;

  std::int64_t limit_ = least_receive_limit;
  list<account, account> accounts_;
  job& ask_peer_;
  bool is_short_ = false;
};

}  // namespace coucx::detail
