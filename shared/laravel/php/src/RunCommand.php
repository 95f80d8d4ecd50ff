<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Throwable;

/** Runs one scheduled Artisan command. */
final class RunCommand implements Work
{
    private const SCHEDULER = 'schedule:run';

    /** How far this server's clock may be behind. */
    private const MAX_WAIT_SECONDS = 5;

    private string $command;

    private int $minute;

    public function __construct(private Kernel $artisan, private ExceptionHandler $exceptions, private RunMemory $memory)
    {
    }

    public function __invoke(Request $request): JsonResponse
    {
        $task = (string) $request->header('X-Aws-Sqsd-Taskname');
        $this->command = $task === 'schedule' ? self::SCHEDULER : $task;
        $this->minute = strtotime((string) $request->header('X-Aws-Sqsd-Scheduled-At')) ?: time();

        return Outcome::of(fn (): array => (new Runs($this->memory, $request))->answer($this));
    }

    public function run(): array
    {
        if ($this->command === self::SCHEDULER && ! $this->claimMinute()) {
            return ['outcome' => 'done'];
        }
        try {
            $status = $this->command === '' ? 1 : $this->artisan->call($this->command);
        } catch (Throwable $error) {
            $this->exceptions->report($error);

            return $this->error(Outcome::reason($error));
        }

        return $status === 0 ? ['outcome' => 'done'] : $this->error("the command exited with status $status");
    }

    public function died(): array
    {
        return $this->error('its run in PHP did not end');
    }

    public function end(string $how): array
    {
        return ['outcome' => 'failed', 'reason' => "it was $how"];
    }

    /** The scheduler goes by this server's clock, so by that clock it must run once in each minute. */
    private function claimMinute(): bool
    {
        $early = $this->minute - microtime(true);
        if ($early > 0 && $early <= self::MAX_WAIT_SECONDS) {
            usleep((int) ceil($early * 1e6));
        }

        return $this->memory->add('minute:'.intdiv(time(), 60), true);
    }

    /** @return array<string, string> */
    private function error(string $reason): array
    {
        // A second run of the scheduler would repeat the tasks of a later minute.
        return ['outcome' => $this->command === self::SCHEDULER ? 'failed' : 'errored', 'reason' => $reason];
    }
}
