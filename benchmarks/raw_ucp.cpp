// perftest's tests, written by hand on UCP: UCX's default settings, no error handling, no callbacks where
// polling a request will do, and only the one feature that the test needs.

#include <ucp/api/ucp.h>

#include <atomic>
#include <cstring>

#include "../examples/perftest/draw.hpp"
#include "harness.hpp"

namespace {

using harness::require;

constexpr ucp_tag_t any_bits = ~ucp_tag_t{0};

class raw {
 public:
  raw(const harness::settings& chosen, const harness::side& pair)
      : chosen_(chosen),
        family_(chosen.family()),
        size_(chosen.extent()),
        client_(pair.client()),
        sleeps_(chosen.progress == "sleep"),
        out_(size_),
        heap_in_(size_),
        in_(heap_in_.data()) {
    const bool one_sided = family_ == "put" || family_ == "get" || family_ == "fadd" || family_ == "cswap";
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    if (family_ == "stream") params.features |= UCP_FEATURE_STREAM;
    if (family_ == "am") params.features |= UCP_FEATURE_AM;
    if (one_sided)
      params.features |= family_ == "put" || family_ == "get" ? UCP_FEATURE_RMA : UCP_FEATURE_AMO64;
    if (sleeps_) params.features |= UCP_FEATURE_WAKEUP;
    for (const char* name : {"UCX_TCP_TX_SEG_SIZE", "UCX_TCP_RX_SEG_SIZE"}) {
      if (!chosen.segment.empty()) ::setenv(name, chosen.segment.c_str(), 1);
    }
    require(ucp_init(&params, nullptr, &context_) == UCS_OK, "ucp_init");
    ucp_worker_params_t single{};
    single.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    single.thread_mode = UCS_THREAD_MODE_SINGLE;
    require(ucp_worker_create(context_, &single, &worker_) == UCS_OK, "ucp_worker_create");
    if (family_ == "am") listen_for_active_messages();
    connect(pair);
    if (one_sided) share_memory(pair);
  }

  void keep_progressing() {
    for (int i = 0; i < 1000; ++i) ucp_worker_progress(worker_);
  }

  void run(std::uint64_t count) {
    at_ = 0;
    if (family_ == "tag" || family_ == "rpc") {
      const auto send = [this] { return ucp_tag_send_nbx(next(at_), out_.data(), size_, 1, &plain_); };
      const auto recv = [this] { return ucp_tag_recv_nbx(worker_, in_, size_, 1, any_bits, &plain_); };
      family_ == "rpc" ? echo(count, send, recv) : two_sided(count, send, recv);
    } else if (family_ == "stream") {
      run_stream(count);
    } else if (family_ == "am") {
      run_active_messages(count);
    } else if (family_ == "put" && !chosen_.bandwidth()) {
      put_ping_pong(count);
    } else if (client_ && chosen_.is_list()) {
      run_lists(count);
    } else if (client_) {
      run_one_sided(count);
    }
  }

 private:
  void connect(const harness::side& pair) {
    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    require(ucp_worker_get_address(worker_, &address, &length) == UCS_OK, "ucp_worker_get_address");
    const auto theirs = pair.exchange({reinterpret_cast<const std::byte*>(address), length});
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(theirs.data());
    endpoints_.resize(chosen_.peers);
    for (auto& each : endpoints_) require(ucp_ep_create(worker_, &params, &each) == UCS_OK, "ucp_ep_create");
    pair.agree(0, [this] { keep_progressing(); });
  }

  void share_memory(const harness::side& pair) {
    ucp_mem_map_params_t params{};
    params.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = chosen_.memory == "allocated" ? nullptr : in_;
    params.length = size_ + 8;
    params.flags = chosen_.memory == "allocated" ? UCP_MEM_MAP_ALLOCATE : 0;
    ucp_mem_h memory = nullptr;
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    void* key = nullptr;
    std::size_t length = 0;
    require(ucp_mem_map(context_, &params, &memory) == UCS_OK &&
                ucp_mem_query(memory, &attributes) == UCS_OK &&
                ucp_rkey_pack(context_, memory, &key, &length) == UCS_OK,
            "registering memory");
    in_ = static_cast<std::byte*>(attributes.address);
    std::memset(in_, 0, size_);
    params.address = out_.data();
    params.flags = 0;
    if (chosen_.is_list()) require(ucp_mem_map(context_, &params, &local_) == UCS_OK, "registering memory");
    const auto theirs = pair.exchange({static_cast<const std::byte*>(key), length});
    std::memcpy(&remote_, pair.exchange(std::as_bytes(std::span(&in_, 1))).data(), sizeof(remote_));
    keys_.resize(endpoints_.size());
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      require(ucp_ep_rkey_unpack(endpoints_[i], theirs.data(), &keys_[i]) == UCS_OK, "ucp_ep_rkey_unpack");
    }
  }

  ucp_ep_h next(std::size_t& at) {
    if (++at >= endpoints_.size()) at = 0;
    return endpoints_[at];
  }

  void progress() {
    if (ucp_worker_progress(worker_) == 0 && sleeps_) ucp_worker_wait(worker_);
  }

  void wait(void* request) {
    if (request == nullptr) return;
    require(UCS_PTR_IS_PTR(request), "an operation");
    while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();
    ucp_request_free(request);
  }

  /// Starts `count` operations, with at most `outstanding` incomplete.
  template <class Start>
  void windowed(std::uint64_t count, Start start) {
    std::vector<void*> window(chosen_.outstanding);
    for (std::size_t slot = 0; count > 0; --count) {
      wait(window[slot]);
      window[slot] = start();
      if (++slot == window.size()) slot = 0;
    }
    for (void* request : window) wait(request);
  }

  void confirm_receipt() {
    wait(client_ ? ucp_tag_recv_nbx(worker_, in_, 0, 2, any_bits, &plain_)
                 : ucp_tag_send_nbx(endpoints_[0], in_, 0, 2, &plain_));
  }

  template <class Send, class Recv>
  void two_sided(std::uint64_t count, Send send, Recv recv) {
    if (chosen_.bandwidth()) {
      client_ ? windowed(count, send) : windowed(count, recv);
      confirm_receipt();
      return;
    }
    for (; count > 0; --count) {
      if (client_) wait(send());
      wait(recv());
      if (!client_) wait(send());
    }
  }

  /// The client keeps `outstanding` requests unanswered, and the server answers each.
  template <class Send, class Recv>
  void echo(std::uint64_t count, Send send, Recv recv) {
    std::vector<void*> receives(std::min<std::uint64_t>(chosen_.outstanding, count));
    const auto post = [&] {
      void* request = send();
      if (request != nullptr) ucp_request_free(request);  // The buffer never changes, and a reply follows.
    };
    for (void*& each : receives) {
      each = recv();
      if (client_) post();
    }
    for (std::uint64_t done = 0, slot = 0; done < count; ++done) {
      wait(receives[slot]);
      const bool more = done + receives.size() < count;
      if (!client_ || more) post();
      if (more) receives[slot] = recv();
      if (++slot == receives.size()) slot = 0;
    }
  }

  void run_stream(std::uint64_t count) {
    ucp_request_param_t whole{};
    whole.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    whole.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    std::size_t from = 0;
    std::size_t length = 0;
    two_sided(
        count, [this] { return ucp_stream_send_nbx(next(at_), out_.data(), size_, &plain_); },
        [&] { return ucp_stream_recv_nbx(next(from), in_, size_, &length, &whole); });
  }

  void listen_for_active_messages() {
    ucp_am_handler_param_t handler{};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.arg = this;
    handler.cb = [](void* pointer, const void*, std::size_t, void* data, std::size_t size,
                    const ucp_am_recv_param_t* info) {
      auto& self = *static_cast<raw*>(pointer);
      if ((info->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
        ++self.arrived_;
        return UCS_OK;
      }
      ucp_request_param_t param{};
      param.op_attr_mask =
          UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
      param.user_data = pointer;
      param.cb.recv_am = [](void* request, ucs_status_t, std::size_t, void* owner) {
        ++static_cast<raw*>(owner)->arrived_;
        ucp_request_free(request);
      };
      ucp_am_recv_data_nbx(self.worker_, data, self.in_, size, &param);
      return UCS_INPROGRESS;
    };
    require(ucp_worker_set_am_recv_handler(worker_, &handler) == UCS_OK, "ucp_worker_set_am_recv_handler");
  }

  void run_active_messages(std::uint64_t count) {
    two_sided(
        count, [this] { return ucp_am_send_nbx(next(at_), 0, nullptr, 0, out_.data(), size_, &plain_); },
        [this]() -> void* {
          while (arrived_ == 0) progress();
          --arrived_;
          return nullptr;
        });
  }

  void* put() {
    ucp_ep_h endpoint = next(at_);
    return ucp_put_nbx(endpoint, out_.data(), size_, remote_, keys_[at_], &plain_);
  }

  void put_ping_pong(std::uint64_t count) {
    const std::atomic_ref flag(in_[size_ - 1]);
    for (; count > 0; --count) {
      const auto mark = static_cast<std::byte>((marks_++ % 255) + 1);
      out_.data()[size_ - 1] = mark;
      if (client_) wait(put());
      while (flag.load(std::memory_order_acquire) != mark) ucp_worker_progress(worker_);
      if (!client_) wait(put());
    }
  }

  /// As NIXL does it: one call for each block, with a registration made beforehand, and then one flush.
  void run_lists(std::uint64_t count) {
    ucp_request_param_t registered{};
    registered.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    registered.memh = local_;
    for (; count > 0; --count) {
      for (const auto [local, remote] : lists_[count % lists_.size()]) {
        void* request = family_ == "put" ? ucp_put_nbx(endpoints_[0], out_.data() + local, chosen_.size,
                                                       remote_ + remote, keys_[0], &registered)
                                         : ucp_get_nbx(endpoints_[0], out_.data() + local, chosen_.size,
                                                       remote_ + remote, keys_[0], &registered);
        if (request != nullptr) requests_.push_back(request);
      }
      wait(ucp_ep_flush_nbx(endpoints_[0], &plain_));
      for (void* each : requests_) wait(each);
      requests_.clear();
    }
  }

  void run_one_sided(std::uint64_t count) {
    std::uint64_t operand = 1;
    std::uint64_t reply = 0;
    ucp_request_param_t fetching{};
    fetching.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    fetching.datatype = ucp_dt_make_contig(8);
    fetching.reply_buffer = &reply;
    const ucp_atomic_op_t code = family_ == "fadd" ? UCP_ATOMIC_OP_ADD : UCP_ATOMIC_OP_CSWAP;
    if (family_ == "put") {
      windowed(count, [this] { return put(); });
    } else if (family_ == "get") {
      windowed(count, [this] {
        ucp_ep_h endpoint = next(at_);
        return ucp_get_nbx(endpoint, out_.data(), size_, remote_, keys_[at_], &plain_);
      });
    } else {
      windowed(count, [&] {
        ucp_ep_h endpoint = next(at_);
        return ucp_atomic_op_nbx(endpoint, code, &operand, 1, remote_, keys_[at_], &fetching);
      });
    }
    wait(ucp_worker_flush_nbx(worker_, &plain_));
  }

  harness::settings chosen_;
  std::string family_;
  std::size_t size_;
  bool client_;
  bool sleeps_;
  harness::buffer out_;
  harness::buffer heap_in_;
  std::byte* in_;
  const ucp_request_param_t plain_{};
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  std::vector<ucp_ep_h> endpoints_;
  std::vector<ucp_rkey_h> keys_;
  ucp_mem_h local_ = nullptr;
  std::vector<std::vector<perftest::block_places>> lists_ =
      perftest::draw_lists(chosen_.blocks, chosen_.size);
  std::vector<void*> requests_;
  std::uint64_t remote_ = 0;
  std::size_t at_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t marks_ = 0;
};

// The ceiling for put and get on mapped memory.
void measure_memcpy(const harness::settings& chosen) {
  harness::pin(chosen.cores.at(0));
  harness::buffer from(chosen.extent());
  harness::buffer to(chosen.extent());
  auto lists = perftest::draw_lists(chosen.blocks, chosen.size);
  if (!chosen.is_list()) lists = {{{0, 0}}};
  harness::measure(
      chosen, true, [](std::uint64_t count) { return count; },
      [&](std::uint64_t count) {
        for (; count > 0; --count) {
          for (const auto [local, remote] : lists[count % lists.size()])
            std::memcpy(to.data() + local, from.data() + remote, chosen.size);
          std::atomic_signal_fence(std::memory_order_seq_cst);
        }
      });
}

}  // namespace

int main(int argc, char** argv) {
  const auto chosen = harness::parse(argc, argv);
  if (chosen.family() == "memcpy") {
    measure_memcpy(chosen);
    return 0;
  }
  const harness::side pair(chosen);
  raw ucp(chosen, pair);
  const auto agree = [&](std::uint64_t count) { return pair.agree(count, [&] { ucp.keep_progressing(); }); };
  harness::measure(chosen, pair.client(), agree, [&](std::uint64_t count) { ucp.run(count); });
}
