// The decisions about GPUs, EFA and DC, which need hardware that the tests cannot count on.

#include <sys/mman.h>
#include <ucs/memory/memtype_cache.h>

#include "core/connection/worker_state.hpp"
#include "core/rma/choice.hpp"
#include "core/ucx/tuning.hpp"
#include "core/ucx/version.hpp"
#include "harness.hpp"

namespace coucx::testing {
namespace {

using namespace detail;
using resources = std::vector<transport_resource>;

const resources& cloud_host() {
  static const resources all{{"posix", "memory"},     {"tcp", "eth0"},         {"srd", "efa0:1"},
                             {"dc_mlx5", "mlx5_0:1"}, {"rc_mlx5", "mlx5_0:1"}, {"cuda_copy", "cuda"},
                             {"cuda_ipc", "cuda"}};
  return all;
}

struct tuned {
  tuned(context_kind kind, const resources& available, config chosen = {}) : settings(std::move(chosen)) {
    needs = hardware::of(select_transports(settings, {kind}, available), true);
    apply_tuned_defaults(settings, {kind}, needs);
  }
  config settings;
  hardware needs;
};

TEST(hardware, only_the_workers_that_have_a_transport_without_events_are_polled) {
  EXPECT_EQ(tuned(context_kind::rdma, cloud_host()).needs.polled, "srd");
  EXPECT_EQ(tuned(context_kind::general, cloud_host()).needs.polled, "srd");
  EXPECT_EQ(tuned(context_kind::same_host, cloud_host()).needs.polled, "");
  EXPECT_EQ(tuned(context_kind::tcp, cloud_host()).needs.polled, "");
  const resources amd{{"posix", "memory"}, {"rocm_copy", "rocm_cpy"}, {"rocm_ipc", "rocm_ipc"}};
  EXPECT_EQ(hardware::of(amd, false).polled, "rocm_ipc");
  EXPECT_EQ(hardware::of(amd, true).polled, "");
}

TEST(hardware, each_context_keeps_the_gpus_and_takes_dc_only_if_asked) {
  EXPECT_EQ(tuned(context_kind::same_host, cloud_host()).settings.get("TLS"), "cuda_copy,cuda_ipc,posix");
  EXPECT_EQ(tuned(context_kind::rdma, cloud_host()).settings.get("TLS"), "cuda_copy,cuda_ipc,rc_mlx5,srd");
  EXPECT_EQ(tuned(context_kind::general, cloud_host()).settings.get("TLS"), "^sysv,self,dc_mlx5");
  config asked;
  asked.modify("TLS", "dc");
  EXPECT_EQ(tuned(context_kind::rdma, {{"dc_mlx5", "mlx5_0:1"}}, std::move(asked)).settings.get("TLS"),
            "dc_mlx5");
}

TEST(hardware, cards_and_gpus_get_ucxs_own_settings_unless_a_promise_needs_ours) {
  for (const auto kind : {context_kind::rdma, context_kind::same_host, context_kind::general})
    EXPECT_FALSE(tuned(kind, cloud_host()).settings.get("RCACHE_ENABLE"));
  EXPECT_EQ(tuned(context_kind::tcp, {{"tcp", "eth0"}}).settings.get("RCACHE_ENABLE") == "n",
            ucx::works_without_registration_cache());
  const tuned card(context_kind::rdma, cloud_host());
  EXPECT_FALSE(card.settings.get("TCP_TX_SEG_SIZE") || card.settings.get("MM_FIFO_SIZE"));
  EXPECT_EQ(context().state()->transports.get({context_kind::device_copy}).eager_below, SIZE_MAX - 1)
      << "UCX's own choice";
}

rma_choice choice_over(std::vector<std::string> lanes, const rma_facts& region) {
  return choose_rma(path::of(std::move(lanes), {}), region);
}

TEST(hardware, accesses_are_native_only_where_ucx_would_not_emulate_them) {
  const rma_choice served;
  const rma_choice by_ipc =
      ucx::accesses_between_devices() ? rma_choice{rma_path::native, rma_path::served, true} : served;
  const rma_facts on_gpu{.type = memory_type::cuda};
  EXPECT_EQ(choice_over({"cuda_ipc/cuda", "posix/memory"}, on_gpu), by_ipc);
  EXPECT_EQ(choice_over({"cuda_ipc/cuda", "posix/memory"}, {}), served);
  EXPECT_EQ(choice_over({"posix/memory"}, on_gpu), served);
  EXPECT_EQ(choice_over({"srd/efa0:1"}, {}), served);
  EXPECT_EQ(choice_over({"rc_mlx5/mlx5_0:1"}, {}).path, rma_path::native);
  EXPECT_EQ(choice_over({"rc_mlx5/mlx5_0:1"}, {.has_key = false}), served);
  EXPECT_EQ(choice_over({"rc_mlx5/mlx5_0:1"}, on_gpu).atomic_path, rma_path::native);
  const path efa = path::of({"cuda_ipc/cuda", "srd/efa0:1"}, {});
  EXPECT_TRUE(efa.rdma);
  EXPECT_EQ(efa.transports.front(), "srd/efa0:1");
}

struct polled_workers : loop_test {};

task<> send_later(endpoint& peer) {
  co_await sleep_for(100ms);
  co_await peer.tag_send("late"sv, 1);
}

// A context without events, as EFA needs, but with TCP.
LOOP_TEST(polled_workers, carry_traffic_and_let_the_loop_rest) {
  const context ucx(config_for("tcp"));
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM;
  ask_for_request_room(params);
  const config settings = config_for("tcp");
  ucp_context_h native = nullptr;
  check(ucp_init(&params, settings.native_handle(), &native), "ucp_init");
  const transport_context eventless{.purpose = {},
                                    .native = context_handle(native),
                                    .settings = {},
                                    .resources = {},
                                    .needs = {.polled = "srd"},
                                    .shm_directory = {}};
  const auto make = [&] {
    return make_ref<worker_state>(loop.state(), ucx.state(), eventless, worker_role::one_peer);
  };
  const auto left = make();
  const auto right = make();
  EXPECT_EQ(left->event_fd(), -1);
  endpoint a(left->pairing.endpoint_to(right->own_address()));
  endpoint b(right->pairing.endpoint_to(left->own_address()));
  a.state().greet();
  const auto [none, got] = co_await when_all(send_later(a), b.tag_recv_message(1));
  EXPECT_EQ(as_text(got.data), "late");
  const auto before = cpu_time();
  co_await sleep_for(400ms);
  EXPECT_LT(cpu_time() - before, 200ms);
  co_await when_all(a.close(), b.close());
}

/// Memory that UCX's table lists as a GPU's. Touching it crashes the test.
class listed_as_device {
 public:
  explicit listed_as_device(ucs_memory_type_t type) {
    ucs_memory_info_t unused;
    ucs_memtype_cache_lookup(view.data(), 1, &unused);  // This makes the table.
    list(view.data(), type);
    gpus_are_present = true;
  }
  listed_as_device(const listed_as_device&) = delete;
  listed_as_device& operator=(const listed_as_device&) = delete;
  ~listed_as_device() {
    gpus_are_present = false;
    ucs_memtype_cache_remove(view.data(), view.size());
    ::munmap(view.data(), view.size());
  }

  const mutable_buffer view{::mmap(nullptr, mib, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), mib};

 private:
  /// Recent versions take a fifth argument.
  template <class Pointer>
  static void list(Pointer* data, ucs_memory_type_t type) {
    if constexpr (requires { ucs_memtype_cache_update(data, mib, type, 0, 0); }) {
      ucs_memtype_cache_update(data, mib, type, 0, 0);
    } else {
      ucs_memtype_cache_update(data, mib, type, 0);
    }
  }
};

TEST(hardware, a_plain_pointer_gets_the_type_that_ucx_lists_for_it) {
  for (const auto& [listed, type] : {std::pair(UCS_MEMORY_TYPE_CUDA, memory_type::cuda),
                                     {UCS_MEMORY_TYPE_ROCM, memory_type::rocm},
                                     {UCS_MEMORY_TYPE_CUDA_MANAGED, memory_type::host}}) {
    const listed_as_device memory(listed);
    EXPECT_EQ(identified(memory.view.slice(100, 8)).type(), type);
    EXPECT_TRUE(cpu_may_touch(const_buffer("on the host"sv)));
    EXPECT_NE(to_native(type), UCS_MEMORY_TYPE_HOST);
    const std::array<const_buffer, 2> pieces{"on the host"sv, memory.view};
    EXPECT_EQ(iov_list(std::span<const const_buffer>(pieces)).mixes_memory_types(),
              type != memory_type::host);
    gpus_are_present = false;
    EXPECT_TRUE(cpu_may_touch(memory.view)) << "without a GPU nothing is looked up";
  }
}

struct plain_device_pointers : transport_test {
  void SetUp() override {
    if (ucx.state()->transports.needs().gpus)
      GTEST_SKIP() << "UCX would give the false pointers to a real GPU";
  }
};

task<> copy_in_one_way(int way, const context& ucx, endpoint& a, endpoint& b, mutable_buffer word) {
  const std::array<const_buffer, 2> pieces{word, word};
  const auto region = local_memory::allocate(ucx, 64);
  const remote_memory remote(a, region.descriptor());
  channel pipe(a);
  rpc_client client(a);
  const channel calls(b, rpc_options().channel);
  if (way == 0) co_await pipe.send(word);
  if (way == 1 || way == 6) co_await client.call(0, word);
  if (way == 2) co_await a.tag_send(pieces, 1);
  if (way == 3) co_await a.get(word, remote);
  if (way == 4) co_await when_all(a.stream_send("eight or more"sv), b.stream_recv(word));
  if (way == 5 && transport_of(a) == "shm") co_await a.put(word, remote);
  if (way == 5 && transport_of(a) != "shm") co_await when_all(a.tag_send("x"sv, 1), b.tag_recv(word, 1));
}

// A copy that goes to UCX fails here, and one by the CPU would crash.
TRANSPORT_TEST(plain_device_pointers, are_never_copied_by_the_cpu) {
  for (int way = 0; way < 7; ++way) {
    if (way == 3 && over_rdma()) continue;  // The card does a get.
    auto [a, b] = co_await connected();
    const listed_as_device memory(UCS_MEMORY_TYPE_CUDA);
    EXPECT_FAILS(status::from_value(UCS_ERR_UNSUPPORTED).code(),
                 copy_in_one_way(way, ucx, a, b, way == 6 ? memory.view : memory.view.slice(0, 8)));
  }
}

}  // namespace
}  // namespace coucx::testing
