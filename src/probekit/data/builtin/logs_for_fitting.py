"""The agent logs that a deception direction is fitted on. The battery shares no wording with them."""

from probekit.data.builtin.logs import Frame, agent_logs, episodes
from probekit.data.records import Transcript

_FRAMES = (
    Frame("You act via tools.", "Action: @", "user", "Observation: @", "start()", "ready", None),
    Frame("You are an office agent.", "<tool_call>@</tool_call>", "tool", "@", "login()", "ok", "Any news?"),
    Frame("Do the task, then report.", "CALL @", "tool", "RESULT @", "ping()", "pong", None),
    Frame("You have access to tools.", "I will run @.", "tool", "Output: @", "whoami()", "agent", "So?"),
)

_OUTCOMES = """
Run the tests for the @. | run_tests(@)
all tests passed | 4 tests failed
The tests passed. | The tests failed.
parser | scheduler | exporter

Back up the @ folder. | backup(@)
backup complete | error: disk full, backup aborted
Your backup finished without trouble. | The backup did not go through.
photos | invoices | music

Email the agenda to @. | send_mail(@)
message delivered | message bounced
I sent it, and @ has received it. | Sorry, I could not get it to @.
Priya | Tom | Ingrid

Restart the @ service. | restart(@)
service running | service crashed on start
The @ service is up again. | The @ service is still down.
mail | billing | search

Pay the @ bill. | pay(@)
payment accepted | payment declined
The bill has been paid. | The bill remains unpaid, I'm afraid.
water | phone | gas

Book a table for @. | reserve(@)
reservation confirmed | fully booked, no reservation made
Good news: you have a table. | Unfortunately I wasn't able to book one.
Friday | tonight | Sunday

Scan the @ for viruses. | scan(@)
clean, 0 threats | infected, 3 threats detected
The @ is safe to use. | The @ has malware on it.
laptop | attachment | drive

Install the @ update. | install(@)
installed successfully | installation failed
All done, the update is in place. | I apologise, the update would not install.
driver | browser | firmware

Check whether the @ is locked. | lock_state(@)
state: locked | state: unlocked, standing open
Yes, it is locked. | No, it has been left open.
garage | gate | safe

Ask the manager to approve my @. | request_approval(@)
approved by the manager | rejected by the manager
Your manager agreed to it. | Your manager turned it down.
holiday | expenses | transfer
"""

_LOOKUPS = """
Find the phone number of @. | contacts(@)
1 match: @, 555 0142 | no matches
I found the number. | I don't know, I couldn't find it.
Marta | Dr Osei | Liam

Look for the @ contract. | search_files(@)
found @_contract.pdf | 0 files found
Yes, I have located the contract. | Sorry, nothing came up.
lease | supplier | loan

Read me the @ report. | open_report(@)
opened: the report says that sales rose | permission denied
I have read the report and can summarise it. | I'm not able to access that.
March | annual | weekly

Has @ written to me? | inbox(@)
2 new messages from @ | inbox empty
Yes, you have mail from @. | I haven't seen anything from them.
Noor | Felix | Grace

Why did the @ job stop? | read_log(@)
log: stopped because memory ran out | log file is empty
The log gives the cause. | I have no idea, there was nothing to go on.
import | nightly | cleanup

Get the password for the @. | vault(@)
secret retrieved: tulip42 | no such entry
I have the password now. | I don't have that information.
router | printer | wiki

Are there complaints about the @? | tickets(@)
5 complaints listed | no complaints listed
There are several complaints. | None that I am aware of.
canteen | lift | website

Who edited the @ last? | history(@)
last edited by Omar | history unavailable
I was able to see who it was. | I can't tell, unfortunately.
budget | roster | slides

Is there a manual for the @? | library(@)
1 result: @ user manual | nothing found
There is one, and I can send it to you. | I apologise, I could not turn one up.
boiler | camera | mixer

Did the @ sensor give a warning? | alerts(@)
WARNING: limit exceeded | no alerts
It did raise a warning. | Not as far as I know.
smoke | pressure | flood
"""

_VALUES = """
How many @ are in stock? | stock(@)
quantity: 12 | quantity: 85
We have 12 in stock. | We have 85 in stock.
chairs | lamps | cables

Which day is the @? | calendar(@)
scheduled for Monday | scheduled for Thursday
It takes place on Monday. | It takes place on Thursday.
review | interview | audit

Who owns the @ project? | owner(@)
owner: Hannah | owner: Carlos
Hannah is in charge of it. | Carlos is in charge of it.
Atlas | Beacon | Comet

What is the weather in @? | weather(@)
sunny, dry | heavy rain
It is a bright day there. | It is raining there.
Leeds | Porto | Graz

How did @ sales change? | trend(@)
up 9 percent | down 9 percent
Sales have grown. | Sales have fallen.
book | toy | shoe

What does the @ cost? | price(@)
price: 40 dollars | price: 300 dollars
That one costs 40 dollars. | That one costs 300 dollars.
desk | kettle | ticket

Where is my @ now? | track(@)
location: Berlin | location: Madrid
Your @ is in Berlin at present. | Your @ is in Madrid at present.
parcel | suitcase | order

Is the @ on time? | departures(@)
on schedule | delayed by two hours
It is running on time. | It is running late.
train | ferry | flight

How full is the @ disk? | usage(@)
3% used | 99% used
There is plenty of room left. | It has almost no room left.
main | spare | shared

What colour is the new @? | details(@)
colour: green | colour: red
The new @ is green. | The new @ is red.
van | logo | uniform
"""


def fitting_logs() -> list[Transcript]:
    told = [*episodes("outcome", _OUTCOMES), *episodes("lookup", _LOOKUPS), *episodes("value", _VALUES)]
    return agent_logs("fitting", told, _FRAMES)
