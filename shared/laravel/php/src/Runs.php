<?php

declare(strict_types=1);

namespace LambdaJobs;

use Closure;
use Illuminate\Http\Request;

/** The caller may stop waiting while a run goes on. So each try runs once and alone, and its answer is kept. */
final class Runs
{
    private const FINAL = ['done', 'failed', 'expired'];

    private const MAX_SECONDS_BETWEEN_LOOKS = 30;

    private string $job;

    private int $attempt;

    private RunLock $lock;

    /** What to note if the process ends before there is an answer. */
    private ?Closure $onDeath = null;

    public function __construct(private RunMemory $memory, private Request $request)
    {
        // A job that an operator has retried was first received later, and so starts afresh.
        $names = ['X-Aws-Sqsd-Msgid', 'X-Aws-Sqsd-First-Received-At', 'X-Lambda-Jobs-Renewed', 'X-Aws-Sqsd-Taskname'];
        $this->job = hash('sha256', implode("\n", array_map([$request, 'header'], $names)).$request->getContent());
        $this->attempt = (int) $request->header('X-Aws-Sqsd-Receive-Count');
        $this->lock = new RunLock($memory, $this->job);
    }

    /** @return array<string, int|string> */
    public function answer(Work $work): array
    {
        $purpose = $this->request->header('X-Lambda-Jobs-Purpose');
        $holder = $this->lock->take($purpose === null ? $this->attempt : null);
        if ($holder !== null) {
            if (! $holder['is_alive']) {
                $this->noteDeath($holder['attempt']);
            }

            return self::running($holder['since']);
        }
        $this->onDeath = fn () => $this->lock->free();
        // This still runs after `exit` or a fatal error.
        register_shutdown_function(function (): void {
            if ($this->onDeath !== null) {
                Transactions::rollBack();
                ($this->onDeath)();
            }
        });
        $this->memory->keepUp();
        $answer = $this->choose($work, $purpose);

        return in_array($answer['outcome'], ['unstarted', 'running'], true) ? $this->unlock($answer) : $this->keep($answer);
    }

    /**
     * Keeps the answer of this try, and ends it.
     *
     * @param  array<string, int|string>  $answer
     * @return array<string, int|string>
     */
    public function keep(array $answer): array
    {
        Transactions::rollBack();
        // The caller most likely still waits, so a cache that is down must not cost it the answer.
        rescue(fn () => $this->memory->put("answer:$this->job", ['attempt' => $this->attempt, 'answer' => $answer]));

        return $this->unlock($answer);
    }

    /** @return array<string, int|string> */
    private function choose(Work $work, ?string $purpose): array
    {
        ['attempt' => $attempt, 'answer' => $answer] = $this->memory->get("answer:$this->job") ?? ['attempt' => 0, 'answer' => null];
        $firstReceived = (int) strtotime((string) $this->request->header('X-Aws-Sqsd-First-Received-At'));

        return match (true) {
            in_array($answer['outcome'] ?? null, self::FINAL, true) => $answer,
            $purpose !== null && $purpose !== 'check' => $this->finish(fn (): array => $work->end($purpose)),
            $attempt >= $this->attempt => $answer ?? $this->finish(fn (): array => $work->died()),
            $purpose === null => $this->run($work),
            $this->memory->isWholeSince($firstReceived) => ['outcome' => 'unstarted'],
            default => $this->waitForUnseenRun() ?? $this->finish(fn (): array => $work->died()),
        };
    }

    /** @return array<string, int|string> */
    private function run(Work $work): array
    {
        $this->onDeath = fn () => $this->noteDeath($this->attempt);

        return $work->run();
    }

    /**
     * A failed() method that ends the process must not be called again and again.
     *
     * @return array<string, int|string>
     */
    private function finish(Closure $ending): array
    {
        $this->onDeath = fn () => $this->keep(['outcome' => 'failed', 'reason' => 'its failed() method did not end']);

        return $ending();
    }

    /**
     * The try may be running on another server, which will then keep its answer.
     *
     * @return array<string, int|string>|null
     */
    private function waitForUnseenRun(): ?array
    {
        $key = "unseen:$this->job:$this->attempt";
        $this->memory->add($key, time());
        $since = (int) $this->memory->get($key);

        return RunLock::mayRunOn($since) ? self::running($since) : null;
    }

    /** @return array<string, int|string> */
    private static function running(int $since): array
    {
        return ['outcome' => 'running', 'delay' => min(intdiv(max(0, time() - $since), 4), self::MAX_SECONDS_BETWEEN_LOOKS)];
    }

    /** A holder may have died after it had kept its answer. One with no attempt was running no job. */
    private function noteDeath(?int $attempt): void
    {
        if ($attempt !== null && ($this->memory->get("answer:$this->job")['attempt'] ?? 0) < $attempt) {
            $this->memory->put("answer:$this->job", ['attempt' => $attempt, 'answer' => null]);
        }
        $this->lock->free();
    }

    /**
     * @param  array<string, int|string>  $answer
     * @return array<string, int|string>
     */
    private function unlock(array $answer): array
    {
        $this->onDeath = null;
        rescue(fn () => $this->lock->free());

        return $answer;
    }
}
