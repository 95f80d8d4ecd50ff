<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Foundation\Application;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Illuminate\Queue\MaxAttemptsExceededException;
use Illuminate\Queue\WorkerOptions;
use Throwable;

/** Runs one forwarded job with Laravel's own worker. */
final class RunJob
{
    public function __construct(private Application $app, private ExceptionHandler $exceptions)
    {
    }

    public function __invoke(Request $request): JsonResponse
    {
        $job = new ForwardedJob($this->app, $request, config('lambda-jobs.connection') ?? config('queue.default'));

        return Outcome::of(fn (): array => $this->run($job, (int) $request->header('X-Lambda-Jobs-Tries')));
    }

    /** @return array<string, int|string> */
    private function run(ForwardedJob $job, int $tries): array
    {
        if (! is_string($job->payload()['job'] ?? null)) {
            return ['outcome' => 'failed', 'reason' => 'the endpoint cannot follow an overflow pointer; use queue:work'];
        }
        if ($job->isPastRetention()) {
            return ['outcome' => 'expired'];
        }
        $error = $this->process($job, $tries);
        if ($job->hasFailed()) {
            $failure = $job->failure ?? $error ?? new MaxAttemptsExceededException();
            $this->attempt(fn (): mixed => $this->app->make('queue.failer')
                ->log($job->getConnectionName(), $job->getQueue(), $job->getRawBody(), $failure));

            return ['outcome' => 'failed', 'reason' => Outcome::reason($failure)];
        }
        if ($error !== null && ! $job->isDeleted()) {
            return ['outcome' => 'errored', 'reason' => Outcome::reason($error)];
        }

        return $error === null && $job->isReleased()
            ? ['outcome' => 'released', 'delay' => $job->releaseDelay]
            : ['outcome' => 'done'];
    }

    private function process(ForwardedJob $job, int $tries): ?Throwable
    {
        $options = new WorkerOptions();
        $options->maxTries = $tries;
        $worker = $this->app->make('queue.worker')->setCache($this->app->make('cache.store'));
        $error = $this->attempt(fn (): mixed => $worker->process($job->getConnectionName(), $job, $options));
        // Laravel would fail it on its next delivery, which will not come: its failed() method must run now.
        if ($job->isReleased() && ! $job->hasFailed() && $tries > 0 && $job->attempts() >= $tries) {
            $this->attempt(fn (): mixed => $job->fail(new MaxAttemptsExceededException('Released on its last try.')));
        }

        return $error;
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
