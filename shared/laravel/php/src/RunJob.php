<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Foundation\Application;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Illuminate\Queue\Failed\DatabaseUuidFailedJobProvider;
use Illuminate\Queue\MaxAttemptsExceededException;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;
use RuntimeException;
use Throwable;

/** Runs one forwarded job with Laravel's own worker. */
final class RunJob implements Work
{
    private ForwardedJob $job;

    private Runs $runs;

    private WorkerOptions $options;

    /** The tries that lambda-jobs allows; 0 for any number. */
    private int $tries;

    public function __construct(private Application $app, private ExceptionHandler $exceptions, private RunMemory $memory)
    {
    }

    public function __invoke(Request $request): JsonResponse
    {
        // An app can turn its middleware for this off, or give it another status.
        if ($this->app->isDownForMaintenance()) {
            return new JsonResponse(['error' => 'down for maintenance'], 503);
        }
        $this->job = new ForwardedJob($this->app, $request, config('lambda-jobs.connection') ?? config('queue.default'));
        if (! is_string($this->job->payload()['job'] ?? null) && ! $this->job->isPointer()) {
            return new JsonResponse(['outcome' => 'failed', 'reason' => 'the body is no Laravel job']);
        }
        $this->runs = new Runs($this->memory, $request);
        $this->tries = (int) $request->header('X-Lambda-Jobs-Tries');
        $this->options = new WorkerOptions();
        $this->options->maxTries = $this->job->isPointer() ? max(1, $this->tries) : $this->tries;

        return Outcome::of(fn (): array => $this->runs->answer($this));
    }

    public function run(): array
    {
        if (! isset($this->job->payload()['job'])) {
            return $this->end('failed');
        }
        if ($this->job->isPastRetention()) {
            return $this->end('expired');
        }
        $worker = $this->app->make('queue.worker')->setCache($this->app->make('cache.store'));
        $process = fn (): mixed => $worker->process($this->job->getConnectionName(), $this->job, $this->options);
        $timeOut = fn () => Outcome::exitWith($this->runs->keep($this->timeOut($worker)));

        return $this->answer(Alarm::during((int) $this->job->timeout(), fn (): ?Throwable => $this->attempt($process), $timeOut));
    }

    public function died(): array
    {
        return isset($this->job->payload()['job']) ? $this->answer(new Unfinished('Its run did not end.'), died: true) : $this->end('failed');
    }

    public function end(string $how): array
    {
        if (! isset($this->job->payload()['job'])) {
            return ['outcome' => 'failed', 'reason' => 'its payload is not in the overflow cache; check JOBS_FORWARD_CONNECTION'];
        }
        $error = $how === 'failed' ? new MaxAttemptsExceededException('It has run out of time or of tries.') : new Unfinished("It was $how.");
        $this->attempt(fn (): mixed => $this->job->fail($error));

        // What was dropped must not be kept here either.
        return match ($how) {
            'failed' => $this->answer(null),
            'expired' => ['outcome' => 'expired'],
            default => ['outcome' => 'failed', 'reason' => "it was $how"],
        };
    }

    /**
     * Does what the worker's own handler does before it kills its process.
     *
     * @return array<string, int|string>
     */
    private function timeOut(Worker $worker): array
    {
        [$job, $tries] = [$this->job, $this->options->maxTries];
        $steps = function () use ($job, $tries): Throwable {
            $connection = $job->getConnectionName();
            $error = method_exists($this, 'timeoutExceededException') ? $this->timeoutExceededException($job) : $this->maxAttemptsExceededException($job);
            $this->markJobAsFailedIfWillExceedMaxAttempts($connection, $job, $tries, $error);
            $this->markJobAsFailedIfWillExceedMaxExceptions($connection, $job, $error);
            if (method_exists($this, 'markJobAsFailedIfItShouldFailOnTimeout')) {
                $this->markJobAsFailedIfItShouldFailOnTimeout($connection, $job, $error);
            }

            return $error;
        };
        Transactions::rollBack();

        return $this->answer($steps->call($worker));
    }

    /** @return array<string, int|string> */
    private function answer(?Throwable $error, bool $died = false): array
    {
        Transactions::rollBack();
        $job = $this->job;
        $comesBack = ! $job->isDeleted() && ($error !== null || $job->isReleased());
        // Laravel would fail it on its next delivery, which will not come: its failed() method must run now.
        if ($comesBack && $this->isLastTry()) {
            $this->attempt(fn (): mixed => $job->fail(new MaxAttemptsExceededException('It has been attempted too many times.')));
        }
        if ($job->hasFailed()) {
            $failure = $job->failure ?? $error ?? new MaxAttemptsExceededException();
            $this->logFailure($failure);

            return ['outcome' => 'failed', 'reason' => $died ? 'its run in PHP did not end' : Outcome::reason($failure)];
        }
        if (! $comesBack) {
            $job->forgetOverflow();

            return ['outcome' => 'done'];
        }
        if ($error === null) {
            return ['outcome' => 'released', 'delay' => $job->releaseDelay];
        }

        // lambda-jobs has its own backoff for a job that names none.
        return ['outcome' => 'errored', 'reason' => $died ? 'its run in PHP did not end' : Outcome::reason($error)]
            + ($job->releaseDelay > 0 ? ['delay' => $job->releaseDelay] : []);
    }

    private function logFailure(Throwable $failure): void
    {
        $job = $this->job;
        try {
            $failer = $this->app->make('queue.failer');
            // A job that an operator has retried has its row already, and the uuid is unique.
            if ($failer instanceof DatabaseUuidFailedJobProvider) {
                $failer->forget($job->uuid());
            }
            $failer->log($job->getConnectionName(), $job->getQueue(), $job->getRawBody(), $failure);
        } catch (Throwable $error) {
            // Its message would quote the payload.
            $this->exceptions->report(new RuntimeException('A failed job could not be stored: '.Outcome::reason($error)));
        }
    }

    private function isLastTry(): bool
    {
        $own = $this->job->retryUntil() ? 0 : $this->job->maxTries() ?? $this->options->maxTries;

        return $this->job->attempts() >= min(array_filter([$own, $this->tries, PHP_INT_MAX]));
    }

    private function attempt(callable $step): ?Throwable
    {
        try {
            $step();

            return null;
        } catch (Throwable $error) {
            $this->exceptions->report($error);

            return $error;
        }
    }
}
