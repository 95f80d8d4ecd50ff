<?php

declare(strict_types=1);

namespace App;

use DateTimeImmutable;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\Job;
use Illuminate\Contracts\Queue\ShouldBeEncrypted;
use Illuminate\Contracts\Queue\ShouldBeUnique;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\SerializesModels;
use Illuminate\Support\Facades\DB;
use RuntimeException;

function note(string $what, string $file = 'notes'): void
{
    file_put_contents(getenv('APP_STATE')."/$file", "$what\n", FILE_APPEND);
}

class Act implements ShouldQueue
{
    use InteractsWithQueue, Queueable, SerializesModels;

    public int $tries = 2;

    protected DateTimeImmutable $placedAt;

    public function __construct(public string $act)
    {
        $this->placedAt = new DateTimeImmutable('2026-07-01 12:30 Europe/Oslo');
    }

    public function handle(): void
    {
        note("$this->act {$this->attempts()}");
        echo 'stray output';
        match ($this->act) {
            'throw' => throw new RuntimeException('hunter2'),
            'release' => $this->release(1),
            'fail' => $this->fail(new RuntimeException('hunter2')),
            'slow' => sleep(3) ?: note('finished'),
            'die' => posix_kill(getmypid(), 9),
            'transaction' => DB::beginTransaction() ?? throw new RuntimeException('hunter2'),
            'exit' => DB::transaction(fn () => exit(1)),
            'link' => note(url('/reset')),
            default => null,
        };
    }

    public function failed(): void
    {
        note('failed()');
    }
}

final class Secret extends Act implements ShouldBeEncrypted
{
}

final class Hurried extends Act
{
    public int $timeout = 1;
}

final class Lone extends Act implements ShouldBeUnique
{
    public static int $retention = 60;
}

final class Perishable extends Act
{
    public static int $retention = 60;
}

final class FromRust
{
    /** @param array<string, string> $data */
    public function handle(Job $job, array $data): void
    {
        note("hello {$data['name']}");
        $job->delete();
    }
}
