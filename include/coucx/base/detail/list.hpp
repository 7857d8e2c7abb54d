#pragma once

#include <cstddef>

namespace coucx::detail {

/// Membership of one intrusive list. It leaves the list when destroyed; a copy starts outside it.
/// `Tag` tells apart several hooks in one object.
template <class Tag = void>
class list_hook {
 public:
  list_hook() = default;
  list_hook(const list_hook& /*other*/) noexcept {}
  list_hook& operator=(const list_hook&) = delete;
  ~list_hook() { unlink(); }

  [[nodiscard]] bool linked() const noexcept { return next_ != nullptr; }

  void unlink() noexcept {
    if (next_ == nullptr) return;
    next_->prev_ = prev_;
    prev_->next_ = next_;
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class list;

  void link_before(list_hook& position) noexcept {
    unlink();
    next_ = &position;
    prev_ = position.prev_;
    prev_->next_ = this;
    position.prev_ = this;
  }

  list_hook* next_ = nullptr;
  list_hook* prev_ = nullptr;
};

/// A list of objects that it does not own. Inserting an object takes it out of its previous list.
template <class T, class Tag = void>
class list {
  using hook = list_hook<Tag>;

 public:
  /// Looks ahead, so a loop may unlink or destroy the element that it is visiting, but no other.
  class iterator {
   public:
    explicit iterator(hook* at) : at_(at), next_(at->next_) {}
    T& operator*() const { return static_cast<T&>(*at_); }
    iterator& operator++() { return *this = iterator(next_); }
    bool operator==(const iterator& other) const { return at_ == other.at_; }

   private:
    hook* at_;
    hook* next_;
  };

  list() noexcept { head_.next_ = head_.prev_ = &head_; }
  list(const list&) = delete;
  list& operator=(const list&) = delete;
  ~list() {
    while (!empty()) head_.next_->unlink();
  }

  [[nodiscard]] bool empty() const noexcept { return head_.next_ == &head_; }
  [[nodiscard]] T& front() const noexcept { return static_cast<T&>(*head_.next_); }
  [[nodiscard]] bool holds_only(const T& item) const noexcept {
    const hook* only = &item;
    return head_.next_ == only && head_.prev_ == only;
  }
  [[nodiscard]] iterator begin() const { return iterator(head_.next_); }
  [[nodiscard]] iterator end() const { return iterator(&head_); }

  /// Takes linear time.
  [[nodiscard]] std::size_t size() const noexcept {
    std::size_t count = 0;
    for (const hook* at = head_.next_; at != &head_; at = at->next_) ++count;
    return count;
  }

  void push_back(T& item) noexcept { static_cast<hook&>(item).link_before(head_); }
  /// `item` must not be the front already.
  void push_front(T& item) noexcept { static_cast<hook&>(item).link_before(*head_.next_); }

  /// Puts `item` before the first element that is not `is_earlier`.
  void insert(T& item, auto is_earlier) noexcept {
    hook* position = head_.next_;
    while (position != &head_ && is_earlier(static_cast<T&>(*position))) position = position->next_;
    static_cast<hook&>(item).link_before(*position);
  }
  T& pop_front() noexcept {
    T& item = front();
    head_.next_->unlink();
    return item;
  }

 private:
  mutable hook head_;
};

}  // namespace coucx::detail
