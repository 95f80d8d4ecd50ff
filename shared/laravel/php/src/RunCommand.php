<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Throwable;

/** Runs one scheduled Artisan command. */
final class RunCommand
{
    public function __construct(private Kernel $artisan, private ExceptionHandler $exceptions)
    {
    }

    public function __invoke(Request $request): JsonResponse
    {
        $task = (string) $request->header('X-Aws-Sqsd-Taskname');

        return Outcome::of(fn (): array => $this->run($task === 'schedule' ? 'schedule:run' : $task));
    }

    /** @return array<string, string> */
    private function run(string $command): array
    {
        try {
            $status = $command === '' ? 1 : $this->artisan->call($command);
            $reason = "the command exited with status $status";
        } catch (Throwable $error) {
            $this->exceptions->report($error);
            [$status, $reason] = [1, Outcome::reason($error)];
        }
        if ($status === 0) {
            return ['outcome' => 'done'];
        }

        // A second run of the scheduler would repeat the tasks of a later minute.
        return ['outcome' => $command === 'schedule:run' ? 'failed' : 'errored', 'reason' => $reason];
    }
}
