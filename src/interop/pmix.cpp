#include "coucx/interop/pmix.hpp"

#include <pmix.h>

#include <cstdlib>
#include <map>

#include "coucx/coro/task_group.hpp"
#include "coucx/io/detail/remote_job.hpp"

namespace coucx {
namespace {

constexpr const char* address_key = "coucx.address";

void check(pmix_status_t code, const std::string& call) {
  if (code == PMIX_SUCCESS) return;
  throw error(std::make_error_code(std::errc::io_error), call + " (" + PMIx_Error_string(code) + ')');
}

class membership {
 public:
  membership() {
    // Without a launcher, PMIx may succeed as a job of one, which would hide the mistake.
    if (std::getenv("PMIX_NAMESPACE") == nullptr || PMIx_Init(&self, nullptr, 0) != PMIX_SUCCESS) {
      detail::raise(errc::no_launcher, "joining a job");
    }
  }
  membership(const membership&) = delete;
  membership& operator=(const membership&) = delete;
  ~membership() { PMIx_Finalize(nullptr, 0); }

  [[nodiscard]] auto get(pmix_rank_t rank, const char* key, pmix_data_type_t type) const {
    pmix_proc_t owner = self;
    owner.rank = rank;
    pmix_value_t* found = nullptr;
    check(PMIx_Get(&owner, key, nullptr, 0, &found), std::string("PMIx_Get of ") + key);
    const auto release = [](pmix_value_t* value) { PMIX_VALUE_RELEASE(value); };
    std::unique_ptr<pmix_value_t, decltype(release)> owned(found, release);
    if (found->type != type) detail::raise(errc::malformed, key);
    return owned;
  }

  pmix_proc_t self{};
};

/// PMIx calls back on its own thread, perhaps after the waiter has given up.
task<> fence(bool collect) {
  struct waiting {
    detail::remote_job::ticket ticket;
    std::shared_ptr<pmix_status_t> outcome;
    pmix_info_t option;
  };
  detail::remote_job job;
  const auto outcome = std::make_shared<pmix_status_t>(PMIX_SUCCESS);
  std::unique_ptr<waiting> call(new waiting{job.make_ticket(), outcome, {}});
  PMIX_INFO_LOAD(&call->option, PMIX_COLLECT_DATA, &collect, PMIX_BOOL);
  const auto done = [](pmix_status_t code, void* pointer) {
    const std::unique_ptr<waiting> ended(static_cast<waiting*>(pointer));
    if (ended->ticket.begin()) *ended->outcome = code;
  };
  const pmix_status_t started = PMIx_Fence_nb(nullptr, 0, &call->option, 1, done, call.get());
  if (started == PMIX_OPERATION_SUCCEEDED) co_return;
  check(started, "PMIx_Fence");
  [[maybe_unused]] const waiting* owned_by_callback = call.release();
  co_await job.wait();
  check(*outcome, "PMIx_Fence");
}

}  // namespace

struct pmix_job::state {
  state(event_loop& loop, const context_options& options) : ucx(options), local(loop, ucx) {}

  membership member;
  unsigned size = member.get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32;
  coucx::context ucx;
  coucx::worker local;
  std::map<unsigned, endpoint> peers;
};

task<pmix_job> pmix_job::join(event_loop& loop, context_options options) {
  options.shared_fate = true;
  auto joined = std::make_unique<state>(loop, options);
  auto bytes = joined->local.address().serialise();
  pmix_value_t value{};
  value.type = PMIX_BYTE_OBJECT;
  value.data.bo = {reinterpret_cast<char*>(bytes.data()), bytes.size()};
  check(PMIx_Put(PMIX_GLOBAL, address_key, &value), "PMIx_Put");
  check(PMIx_Commit(), "PMIx_Commit");
  co_await fence(true);  // Every address is then here, so peer() never waits.
  co_return pmix_job(std::move(joined));
}

pmix_job::pmix_job(std::unique_ptr<state> joined) noexcept : state_(std::move(joined)) {}
pmix_job::pmix_job(pmix_job&&) noexcept = default;
pmix_job& pmix_job::operator=(pmix_job&&) noexcept = default;
pmix_job::~pmix_job() = default;

pmix_job::state& pmix_job::joined() const {
  if (!state_) detail::raise(errc::invalid_handle, "pmix_job");
  return *state_;
}

unsigned pmix_job::rank() const { return joined().member.self.rank; }
unsigned pmix_job::size() const { return joined().size; }
context& pmix_job::context() { return joined().ucx; }
worker& pmix_job::worker() { return joined().local; }

endpoint& pmix_job::peer(unsigned rank) {
  if (rank >= size()) detail::raise(errc::invalid_argument, "reaching rank " + std::to_string(rank));
  auto& peers = joined().peers;
  if (const auto found = peers.find(rank); found != peers.end()) return found->second;
  const auto published = joined().member.get(rank, address_key, PMIX_BYTE_OBJECT);
  const auto theirs = address::parse({published->data.bo.bytes, published->data.bo.size});
  return peers.try_emplace(rank, worker(), theirs).first->second;
}

task<> pmix_job::barrier() { return fence(false); }

task<> pmix_job::leave() {
  co_await barrier();  // Nobody still needs an endpoint that we are about to close.
  task_group closing;
  for (auto& [rank, each] : joined().peers) closing.spawn(each.close());
  co_await closing.join();
  co_await barrier();
}

}  // namespace coucx
