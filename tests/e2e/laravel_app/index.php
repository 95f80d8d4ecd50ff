<?php

// The web entry under `php -S`. From the command line: `artisan WORDS`, or `dispatch NAME [QUEUE]`.

declare(strict_types=1);

use Illuminate\Contracts;

$app = require __DIR__.'/bootstrap.php';

if (PHP_SAPI !== 'cli') {
    $app->make(Contracts\Http\Kernel::class)->handle(Illuminate\Http\Request::capture())->send();

    return;
}
$artisan = $app->make(Contracts\Console\Kernel::class);
$artisan->bootstrap();
if ($argv[1] === 'artisan') {
    exit($artisan->call($argv[2], [], new Symfony\Component\Console\Output\ConsoleOutput()));
}
match ($argv[2]) {
    'cases' => App\Cases\dispatchAll(),
    'movable' => App\Jobs\dispatchAll(),
    'chain' => dispatch((new App\Act('first'))->chain([new App\Act('second')])),
    'encrypted' => dispatch(new App\Secret('encrypted')),
    'stale' => dispatch(new App\Perishable('stale')),
    'hurried' => dispatch(new App\Hurried('slow')),
    'many' => array_map(fn () => dispatch(new App\Act('succeed')), range(1, (int) $argv[3])),
    'clear' => app('queue')->clear($argv[3]),
    'lone' => dispatch(new App\Lone('lone')),
    default => dispatch(new App\Act($argv[2]))->onQueue($argv[3] ?? null),
};
